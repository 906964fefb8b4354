"""Restore, reset and import: each is planned without a write, to say what it discards, and then carried out."""

import logging
import time
from contextlib import suppress
from datetime import UTC, datetime

from msgspec.structs import replace

from ..bayes.model import Model
from ..broker.gaps import gaps, remaining
from ..config.defaults import fitted
from ..config.service import Config
from ..config.spelling import spelled_as
from ..errors import ConfigError, FormatError, GapError, NoModelError, StreamnbError
from ..features.registry import Registry
from ..store.protocol import Change, Conflict, Store
from . import generations, snapshots
from .backend import Backend
from .contents import Contents, raw
from .coverage import LABELED, Coverage
from .generations import Replacement
from .header import Header, Skip, difference
from .positions import start_offsets
from .records import FILE_NAMES, IMPORTS, SOURCES, Carried, Commit, overlaid
from .registry import SharedRegistry
from .row_sets import RowSet
from .snapshots import Snapshot

log = logging.getLogger(__name__)

_CLOCK_SLACK_S = 60


def moment(time_s: float) -> str:
    return datetime.fromtimestamp(time_s, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def plan_restore(
    backend: Backend, name: str, since_s: float | None, until_s: float | None, replay: bool, keep_skips: bool
) -> Replacement:
    header, labeled = backend.journal.header(), backend.config.topics.labeled
    snapshot = snapshots.find(backend.journal, name)
    _require_same_folding(backend.config, snapshot.fold_settings, f'the snapshot "{name}"')
    topic, coverage = backend.broker.topic(labeled), snapshot.coverage
    notes = [f'return to "{name}": {snapshot.examples:,} examples as of {moment(snapshot.created_s)}']
    if replay and coverage.topics:
        if not topic or coverage.topics[LABELED] != (qualified := topic.qualified(labeled)):
            missing = f"{labeled} is not the topic that the snapshot learned from, or has been made again"
        else:
            coverage = coverage.reading(qualified, dict.fromkeys(topic.end_offsets, 0))
            missing = "; ".join(gaps(labeled, topic, coverage.next_offsets[qualified]).values())
        if missing:
            raise GapError(f'cannot replay from "{name}": {missing}. --no-replay restores the counts alone.')
    else:
        today = _today(backend, header)
        coverage = _joining(coverage, today.as_of({}) if replay else today)
    offsets = coverage.next_offsets.get(coverage.topics.get(LABELED, ""), {})
    if replay:
        count = remaining(offsets, topic.end_offsets) if topic else 0
        notes.append(f"replay {count:,} labeled messages")
    else:
        notes.append("keep today's offsets, so what was learned after the snapshot is not learned again")

    kept_skips = header.skips if header and keep_skips else []
    later_skips = [skip for skip in kept_skips if skip not in snapshot.skips]
    skips = [*snapshot.skips, *later_skips, *_skips(since_s, until_s, coverage)]
    if since_s is not None and since_s < snapshot.created_s:
        notes.append(
            f'warning: "{name}" was taken after --skip-since, and keeps whatever it had learned by then'
        )
    if backend.config.feedback.window_s:
        notes.append(
            "warning: a late label counts only while its event is in the feedback ledger. Those replayed "
            f"for events older than feedback.window ({backend.config.feedback.window}) are dead-lettered."
        )
    contents = snapshots.load(backend.journal, snapshot, carries=True)
    plan = Replacement("restore", header, notes, snapshot.fold_settings, coverage, skips, contents, snapshot)
    return _explained(backend, plan)


def plan_reset(
    backend: Backend, keep_skips: bool, since_s: float | None = None, until_s: float | None = None
) -> Replacement:
    header, labeled = backend.journal.header(), backend.config.topics.labeled
    coverage, count = Coverage(), 0
    if topic := backend.broker.topic(labeled):
        coverage = coverage.reading(topic.qualified(labeled), topic.first_offsets)
        count = remaining(topic.first_offsets, topic.end_offsets)
    notes = [f"learn again from the {count:,} messages that {labeled} holds"]
    starts = header.start_offsets.items() if header else ()
    if header and not all(coverage.has_read(header.topic or "", *start) for start in starts):
        notes.append(f"warning: {labeled} no longer holds all that the model has learned from")
    if backend.config.feedback.window_s:
        notes.append("warning: late labels for events that have left the feedback ledger are dead-lettered")
    new_skips = [] if since_s is until_s is None else _skips(since_s or 0, until_s, coverage)
    skips = [*(header.skips if header and keep_skips else ()), *new_skips]
    fold_settings = backend.config.model.fold_settings()
    return _explained(backend, Replacement("reset", header, notes, fold_settings, coverage, skips))


def plan_import(backend: Backend, model: Model, carried: Carried, where: str) -> Replacement:
    # A file from 0.1.0 or from a Classifier cannot say which rows it has, and may well have this model's.
    is_silent = not carried.get(SOURCES)
    if is_silent:
        carried = carried | {table: backend.journal.store.table(table) for table in (SOURCES, FILE_NAMES)}
    header, fold_settings = backend.journal.header(), model.settings.model.fold_settings()
    _require_same_folding(backend.config, fold_settings, where)
    # The limit that trainers will have, which is the file's own if the configuration leaves it to the model.
    _require_fit(Registry(fitted(backend.config, fold_settings, model.settings).limits.classes), model, where)
    coverage, skips = _joining(Coverage(), _today(backend, header)), header.skips if header else []
    notes = [f"take the {model.state.examples:,} examples of {where}, and learn on from today's offsets"]
    if is_silent and carried[SOURCES]:
        notes.append(f"take the files learned so far to be in {where}; `learn --again` adds one that is not")
    plan = Replacement("import", header, notes, fold_settings, coverage, skips, Contents(model, carried))
    return _explained(backend, plan)


def carry_out(backend: Backend, plan: Replacement) -> Snapshot | None:
    """Returns the snapshot of what was there before."""
    if not plan.coverage.topics:
        topic = backend.topic(labeled := backend.config.topics.labeled)
        plan = replace(plan, coverage=plan.coverage.reading(topic.qualified(labeled), topic.first_offsets))
    before = _snapshot_before(backend, plan.verb)
    try:
        generations.begin(backend.journal, plan)
    except Conflict:
        raise StreamnbError("the model was replaced meanwhile, so this command changed nothing") from None
    # A restore may have to be tried again with another skip.
    snapshots.thin(backend.journal, backend.config.snapshots, spared=plan.source)
    return before


def merge(backend: Backend, model: Model, carried: Carried, where: str, digest: str) -> bool:
    """Hand a model's sums to the merger as one commit. Returns False if this file has been added before."""
    journal, fold_settings = backend.journal, model.settings.model.fold_settings()
    _require_same_folding(backend.config, fold_settings, where)
    config = backend.fit_config()
    once = Change({(IMPORTS, digest): None}, put={(IMPORTS, digest): b""})
    while (header := journal.open(fold_settings)) and journal.store.get(IMPORTS, [digest]) == [None]:
        with suppress(Conflict):
            registry = SharedRegistry(journal, header, config.limits.classes)
            # This only reads, so a file that does not fit leaves no class behind.
            registry.register({}, ())
            _require_fit(registry, model, where)
            registry.register(model.sizes, spelled_as(known := set(registry.labels), model.state.labels))
            _require_fit(registry, model, where)
            commit = Commit([raw(piece.spelled_as(known)) for piece in model.state.pieces()], {}, 0)
            _snapshot_before(backend, "import")
            snapshots.thin(journal, config.snapshots)
            change = _union(journal.store, carried) | once
            journal.commit(header, {}, commit, {}, config.merger.max_log_bytes, change)
            return True
    return False


def _union(store: Store, carried: Carried) -> Change:
    """Add an export's carried tables to the store's. Of any other key that both have, the store's value stays."""
    expect, put = {}, {}
    for table, values in carried.items():
        for (key, value), stored in zip(values.items(), store.get(table, list(values)), strict=True):
            expect[table, key] = stored
            if stored is None:
                put[table, key] = value
            elif table == SOURCES:
                rows = RowSet.decode(stored)
                rows.add(RowSet.decode(value).edges)
                put[table, key] = rows.encode()
    return Change({item: expect[item] for item in put}, put=put)


def _require_same_folding(config: Config, fold_settings: dict[str, object], where: str) -> None:
    if differing := difference(fitted(config, fold_settings).model.fold_settings(), fold_settings, where):
        raise ConfigError(f"{differing}. Give this command a configuration whose [model] agrees with it.")


def _require_fit(registry: Registry, model: Model, where: str) -> None:
    for name, size in model.sizes.items():
        if (own := registry.sizes.get(name, size)) != size:
            raise ConfigError(f'the field "{name}" has size {own:,} here, but {size:,} in {where}')
    if len(registry.labels | set(spelled_as(registry.labels, model.state.labels))) > registry.max_classes:
        raise ConfigError(f"the classes of {where} would pass limits.classes, {registry.max_classes:,}")


def _today(backend: Backend, header: Header | None) -> Coverage:
    """Where trainers are now. An empty store goes by its group's commits."""
    config, labeled = backend.config, backend.config.topics.labeled
    if header and header.topic:
        return header.coverage
    if not (topic := backend.broker.topic(labeled)):
        return Coverage()
    offsets = start_offsets(config, topic) | backend.broker.committed(config.groups.trainers, labeled)
    return Coverage().reading(topic.qualified(labeled), offsets)


def _joining(coverage: Coverage, today: Coverage) -> Coverage:
    """The coverage moved to where trainers are today, with all that lies between marked as unread."""
    starts = overlaid(coverage.start_offsets, today.start_offsets)
    return replace(coverage.passing_to(today.next_offsets), topics=today.topics, start_offsets=starts)


def _skips(since_s: float | None, until_s: float | None, coverage: Coverage) -> list[Skip]:
    """Without `since_s`, they begin at the coverage's next offsets."""
    if since_s is until_s is None:
        return []
    now_s = time.time()
    until_s = now_s if until_s is None else until_s
    if (latest_s := max(since_s or 0, until_s)) > now_s + _CLOCK_SLACK_S:
        raise ConfigError(
            f"the period to skip reaches {moment(latest_s)}, but it is now {moment(now_s)}, so labels that "
            "are yet to come would be left out. A time without a zone is UTC: add yours, such as +02:00."
        )
    until_ms = int(1000 * until_s)
    if since_s is None:
        return [Skip(None, until_ms, coverage.next_offsets[t], t) for t in coverage.topics.values()]
    if since_s > until_s:
        raise ConfigError(
            f"the period to skip begins at {moment(since_s)}, after its end at {moment(until_s)}"
        )
    return [Skip(int(1000 * since_s), until_ms)]


def _explained(backend: Backend, new: Replacement) -> Replacement:
    """With the notes that every kind of plan has."""
    summary, old, notes = backend.journal.summary(), new.old, new.notes
    if summary.changes:
        size = f"{summary.examples:,} examples in {len(summary.classes):,} classes"
        notes.insert(0, f"discard version {summary.version}: {size}")
    for skip in new.skips if new.verb != "import" else []:
        if skip.topic in (None, *new.coverage.topics.values()):
            since = "a restored snapshot" if skip.since_ms is None else moment(skip.since_ms / 1000)
            notes.append(f"leave out the messages from {since} to {moment(skip.until_ms / 1000)}")
    if differing := old and difference(new.fold_settings, old.fold_settings, "the stored model"):
        notes.append(f"stop every worker that has the old configuration: {differing}")
    if old and old.pin:
        notes.append(f'unpin "{old.pin.name}"' if differing else f'go on serving the pinned "{old.pin.name}"')
    return new


def _snapshot_before(backend: Backend, verb: str) -> Snapshot | None:
    try:
        return snapshots.take(backend.journal, f"before-{verb}", automatic=True)
    except NoModelError:
        return None
    except FormatError as error:
        log.warning("taking no snapshot first, since %s", error)
        return None
