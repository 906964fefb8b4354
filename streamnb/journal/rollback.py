"""Restore, reset and import: each is planned, so that it can say what it discards, and then carried out."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from ..bayes import wire
from ..bayes.model import Model
from ..broker.gaps import gaps
from ..broker.protocol import Offsets
from ..errors import ConfigError, FormatError, GapError, NoModelError, StreamnbError
from ..store.protocol import META, Change, Conflict
from . import generations, snapshots
from .backend import Backend
from .contents import raw
from .generations import Beginning
from .header import DELTAS, Header, Skip, difference
from .records import Carried, Commit
from .registry import SharedRegistry
from .replica import Replica
from .snapshots import Snapshot

log = logging.getLogger(__name__)

_CLOCK_SLACK_S = 60


@dataclass(frozen=True)
class Plan:
    verb: str
    header: Header
    beginning: Beginning
    notes: list[str]
    """What will happen, for the person who has to agree."""
    source: Snapshot | None = None


def moment(time_s: float) -> str:
    return datetime.fromtimestamp(time_s, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def take_snapshot(backend: Backend, name: Callable[[int], str], automatic: bool) -> Snapshot:
    """Of the latest version, pinned or not. `name` is given its number."""
    journal = backend.journal
    while True:
        replica = Replica(journal, obeys_pin=False, carries=True)
        replica.catch_up()
        if not (replica.ready and (copy := replica.copy)):
            raise NoModelError("the model has learned nothing yet, so there is nothing to snapshot")
        snapshots.require_free(journal, chosen := name(copy.version))
        with suppress(Conflict):
            return snapshots.write(journal, copy.header, copy, copy.version, chosen, automatic)


def require_same_folding(backend: Backend, fold_settings: dict[str, object], where: str) -> None:
    if differing := difference(backend.config.model.fold_settings(), fold_settings, where):
        raise ConfigError(f"{differing}. Give this command a configuration whose [model] agrees with it.")


def plan_restore(
    backend: Backend, name: str, since_s: float | None, until_s: float | None, replay: bool, keep_skips: bool
) -> Plan:
    header, labeled = stored_header(backend), backend.config.topics.labeled
    snapshot = snapshots.find(backend.journal, name)
    require_same_folding(backend, snapshot.fold_settings, f'the snapshot "{name}"')
    topic = backend.topic(labeled)
    notes = [f'return to "{name}": {snapshot.examples:,} examples as of {moment(snapshot.created_s)}']
    if replay and snapshot.topic:
        identity, offsets, origins = snapshot.topic, snapshot.next_offsets, snapshot.origins
        offsets = dict.fromkeys(topic.end_offsets, 0) | offsets
        missing = "; ".join(gaps(labeled, topic, offsets).values())
        if identity != f"{labeled}/{topic.id}":
            missing = f"{labeled} is not the topic that the snapshot learned from, or has been made again"
        if missing:
            raise GapError(f'cannot replay from "{name}": {missing}. --no-replay restores the counts alone.')
    else:
        identity, offsets, origins = _today(backend, header)
        offsets = origins if replay else offsets
    notes.append(
        f"replay {sum(max(end - offsets.get(p, 0), 0) for p, end in topic.end_offsets.items()):,} labeled messages"
        if replay
        else "keep today's offsets, so what was learned after the snapshot is not learned again"
    )

    skips = [*snapshot.skips, *(skip for skip in header.skips if keep_skips and skip not in snapshot.skips)]
    skipping = since_s is not None or until_s is not None
    if skipping:
        skips.append(_skip(since_s, until_s, offsets))
    if since_s is not None and since_s < snapshot.created_s:
        notes.append(
            f'warning: "{name}" was taken after --skip-since, and keeps whatever it had learned by then'
        )
    if backend.config.feedback.window_s:
        notes.append(
            "warning: a late label counts only while its event is in the feedback ledger. Those replayed "
            f"for events older than feedback.window ({backend.config.feedback.window}) are dead-lettered."
        )
    source = snapshots.load(backend.journal, snapshot, carries=True)
    era = snapshot.era if replay and not skipping and snapshot.era == header.era else None
    beginning = Beginning(
        snapshot.fold_settings, identity, offsets, origins, skips, era, source.model,
        source.progress.dead_letters, source.progress.imports, source.carried, snapshot.lineage,
    )  # fmt: skip
    return replace(_plan(backend, "restore", header, beginning, notes), source=snapshot)


def plan_reset(
    backend: Backend, keep_skips: bool, since_s: float | None = None, until_s: float | None = None
) -> Plan:
    header, labeled = stored_header(backend), backend.config.topics.labeled
    topic, fold_settings = backend.topic(labeled), backend.config.model.fold_settings()
    identity, firsts = f"{labeled}/{topic.id}", topic.first_offsets
    count = sum(topic.end_offsets.values()) - sum(firsts.values())
    notes = [f"learn again from the {count:,} messages that {labeled} holds"]
    lost = header.topic not in (None, identity) or any(
        firsts.get(p, 0) > o for p, o in header.origins.items()
    )
    if lost:
        notes.append(f"warning: {labeled} no longer holds all that the model has learned from")
    if backend.config.feedback.window_s:
        notes.append("warning: late labels for events that have left the feedback ledger are dead-lettered")
    skips = header.skips if keep_skips else []
    if skipping := since_s is not None or until_s is not None:
        skips = [*skips, _skip(since_s or 0, until_s, firsts)]
    era = None if lost or skipping else header.era
    beginning = Beginning(fold_settings, identity, firsts, firsts, skips, era)
    return _plan(backend, "reset", header, beginning, notes)


def plan_import(backend: Backend, model: Model, carried: Carried, where: str) -> Plan:
    fold_settings = model.settings.model.fold_settings()
    require_same_folding(backend, fold_settings, where)
    header = stored_header(backend)
    identity, offsets, origins = _today(backend, header)
    beginning = Beginning(
        fold_settings, identity, offsets, origins, header.skips, model=model, carried=carried
    )
    notes = [f"take the {model.state.examples:,} examples of {where}, and learn on from today's offsets"]
    return _plan(backend, "import", header, beginning, notes)


def carry_out(backend: Backend, plan: Plan) -> Snapshot | None:
    """Returns the snapshot of what was there before."""
    before = _snapshot_before(backend, plan.verb)
    try:
        generations.begin(backend.journal, plan.header, plan.beginning)
    except Conflict:
        raise StreamnbError("the model was replaced meanwhile, so this command changed nothing") from None
    # A restore may have to be tried again with another stretch.
    snapshots.thin(backend.journal, backend.config.snapshots, spared=plan.source)
    return before


def merge(backend: Backend, model: Model, where: str, digest: str) -> bool:
    """Hand a model's sums to the merger as one delta. Returns False if this file has been added before."""
    journal, config = backend.journal, backend.config
    require_same_folding(backend, model.settings.model.fold_settings(), where)
    payload = wire.encode(Commit(list(map(raw, model.state.pieces())), {}, 0, imports=[digest]))
    key = f"import:{digest}"
    while key not in (header := journal.open(config.model.fold_settings())).raw:
        with suppress(Conflict):
            _register(SharedRegistry(journal, header, config.limits.classes), model, where)
            _snapshot_before(backend, "import")
            snapshots.thin(journal, config.snapshots)
            limit = config.merger.max_log_bytes
            put = {(META, key): b""}
            journal.store.apply(Change(header.unchanged(key), None, limit, put=put, append=(DELTAS, payload)))
            return True
    return False


def _register(registry: SharedRegistry, model: Model, where: str) -> None:
    def require_fit() -> None:
        for name, size in model.sizes.items():
            if (own := registry.sizes.get(name, size)) != size:
                raise ConfigError(f'the field "{name}" has size {own:,} here, but {size:,} in {where}')
        if len(registry.labels | set(model.state.labels)) > registry.max_classes:
            raise ConfigError(f"the classes of {where} would pass limits.classes, {registry.max_classes:,}")

    registry.register({}, ())
    require_fit()
    registry.register(model.sizes, model.state.labels)
    require_fit()


def stored_header(backend: Backend) -> Header:
    """However the model folds. An empty store gets one."""
    return backend.journal.header() or backend.journal.open(backend.config.model.fold_settings())


def _today(backend: Backend, header: Header) -> tuple[str, Offsets, Offsets]:
    """The topic, next offsets and origins as they are. An empty store goes by its group's commits."""
    if header.topic:
        return header.topic, header.offsets, header.origins
    config = backend.config
    topic = backend.topic(config.topics.labeled)
    starts = topic.end_offsets if config.kafka.start == "latest" else topic.first_offsets
    offsets = starts | backend.broker.committed(config.groups.trainers, config.topics.labeled)
    return f"{config.topics.labeled}/{topic.id}", offsets, offsets


def _skip(since_s: float | None, until_s: float | None, offsets: Offsets) -> Skip:
    now_s = time.time()
    until_s = now_s if until_s is None else until_s
    if (latest_s := max(since_s or 0, until_s)) > now_s + _CLOCK_SLACK_S:
        raise ConfigError(
            f"the stretch to skip reaches {moment(latest_s)}, but it is now {moment(now_s)}, so labels that "
            "are yet to come would be left out. A time without a zone is UTC: add yours, such as +02:00."
        )
    if since_s is None:
        return Skip(None, int(1000 * until_s), offsets)
    if since_s > until_s:
        raise ConfigError(
            f"the stretch to skip begins at {moment(since_s)}, after its end at {moment(until_s)}"
        )
    return Skip(int(1000 * since_s), int(1000 * until_s))


def _plan(backend: Backend, verb: str, header: Header, new: Beginning, notes: list[str]) -> Plan:
    summary = backend.journal.summary()
    if summary.changes:
        classes = len(summary.classes)
        notes.insert(
            0, f"discard version {summary.version}: {summary.examples:,} examples in {classes:,} classes"
        )
    if header.topic != new.topic:
        # A stretch that begins at offsets means nothing in another topic.
        new = replace(
            new, skips=[skip for skip in new.skips if skip not in header.skips or skip.since_ms is not None]
        )
    for skip in new.skips if verb != "import" else []:
        since = "a restored snapshot" if skip.since_ms is None else moment(skip.since_ms / 1000)
        notes.append(f"leave out the messages from {since} to {moment(skip.until_ms / 1000)}")
    if differing := difference(new.fold_settings, header.fold_settings, "the stored model"):
        notes.append(f"stop every worker that has the old configuration: {differing}")
    if header.pin:
        notes.append(
            f'unpin "{header.pin.name}"' if differing else f'go on serving the pinned "{header.pin.name}"'
        )
    return Plan(verb, header, new, notes)


def _snapshot_before(backend: Backend, verb: str) -> Snapshot | None:
    def name(version: int) -> str:
        return snapshots.automatic_name(backend.journal, f"before-{verb}", version)

    try:
        return take_snapshot(backend, name, automatic=True)
    except NoModelError:
        return None
    except FormatError as error:
        log.warning("taking no snapshot first, since %s", error)
        return None
