"""The `streamnb model` commands that keep, move and roll back a model."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Annotated

import typer

from streamnb.errors import ConfigError, StreamnbError

from .app import AsJson, Invocation, command, model_app
from .terminal import emit, printable, say, show

if TYPE_CHECKING:
    from streamnb.backend import Backend
    from streamnb.rollback import Plan

Name = Annotated[str, typer.Argument(metavar="NAME", help="The snapshot's name.")]
Yes = Annotated[bool, typer.Option("--yes", help="Do it. Without this, only say what would be discarded.")]
SkipSince = Annotated[str | None, typer.Option(metavar="TIME", help="Leave out messages from this time on.")]
SkipUntil = Annotated[
    str | None, typer.Option(metavar="TIME", help="Leave out messages up to this time. [default: now]")
]
ForgetSkips = Annotated[
    bool, typer.Option("--forget-skips", help="Replay the stretches that restores have left out.")
]


@command(group=model_app)
def snapshot(call: Invocation, name: Name) -> None:
    """Keep the latest version, with its offsets, under a name."""
    from streamnb.rollback import take_snapshot

    with _managing(call) as backend:
        taken = take_snapshot(backend, lambda _: name, automatic=False)
    say(f'snapshot "{name}" holds version {taken.version}, with {taken.examples:,} examples')


@command(group=model_app, name="snapshots")
def list_snapshots(call: Invocation, as_json: AsJson = False) -> None:
    """List the snapshots, oldest first."""
    from rich.table import Column, Table

    from streamnb.rollback import moment
    from streamnb.status import kept_snapshots

    with call.backend() as backend:
        kept = kept_snapshots(backend.journal, backend.journal.header())
    if as_json:
        emit([kept])
        return
    numbers = [Column(title, justify="right") for title in ("version", "examples")]
    table = Table(Column("name", overflow="fold"), *numbers, "taken", "", box=None, pad_edge=False)
    for one in kept["snapshots"]:
        kind = "pinned" if one["name"] == kept["pinned"] else "automatic" if one["automatic"] else ""
        figures = str(one["version"]), f"{one['examples']:,}", moment(one["created_s"])
        table.add_row(printable(one["name"]), *figures, kind)
    show(table if kept["snapshots"] else "no snapshots yet")


@command(group=model_app)
def delete(call: Invocation, name: Name, yes: Yes = False) -> None:
    """Delete a snapshot."""
    from streamnb.rollback import stored_header
    from streamnb.store import snapshots

    with _managing(call) as backend:
        found = snapshots.find(backend.journal, name)
        _agree([f'discard the snapshot "{name}": version {found.version}, {found.examples:,} examples'], yes)
        snapshots.delete(backend.journal, stored_header(backend), found)


@command(group=model_app)
def pin(call: Invocation, name: Name) -> None:
    """Serve a snapshot everywhere, while learning goes on."""
    from streamnb.rollback import stored_header
    from streamnb.store import snapshots
    from streamnb.store.header import difference

    with _managing(call) as backend:
        found, header = snapshots.find(backend.journal, name), stored_header(backend)
        if differing := difference(header.fold_settings, found.fold_settings, f'the snapshot "{name}"'):
            raise ConfigError(f"{differing}, so scorers cannot serve it. It can still be restored.")
        snapshots.pin(backend.journal, header, found)
    say(f'serving "{name}", version {found.version}, until `streamnb model unpin`')


@command(group=model_app)
def unpin(call: Invocation) -> None:
    """Serve the latest version again."""
    from streamnb.store import snapshots

    with _managing(call) as backend:
        header = backend.journal.header()
        snapshots.unpin(backend.journal)
    say(f'unpinned "{header.pin.name}"' if header and header.pin else "nothing was pinned")


@command(group=model_app)
def restore(
    call: Invocation,
    name: Name,
    skip_since: SkipSince = None,
    skip_until: SkipUntil = None,
    no_replay: Annotated[bool, typer.Option("--no-replay", help="Keep today's offsets.")] = False,
    forget_skips: ForgetSkips = False,
    yes: Yes = False,
) -> None:
    """Return to a snapshot's counts and offsets, and replay from there.

    A TIME is ISO 8601, in UTC unless it has a zone, or epoch seconds or milliseconds.
    """
    from streamnb.rollback import plan_restore

    since_s, until_s = _time(skip_since, "--skip-since"), _time(skip_until, "--skip-until")
    with _managing(call) as backend:
        plan = plan_restore(backend, name, since_s, until_s, not no_replay, not forget_skips)
        _carry_out(backend, plan, yes)


@command(group=model_app)
def reset(
    call: Invocation,
    skip_since: SkipSince = None,
    skip_until: SkipUntil = None,
    forget_skips: ForgetSkips = False,
    yes: Yes = False,
) -> None:
    """Start over from the topic's earliest offset, with the configuration's fields."""
    from streamnb.files.ledger import outdated
    from streamnb.rollback import plan_reset

    since_s, until_s = _time(skip_since, "--skip-since"), _time(skip_until, "--skip-until")
    with _managing(call) as backend:
        plan = plan_reset(backend, not forget_skips, since_s, until_s)
        plan.notes.extend(
            f"warning: {path} was read for other columns, so it is left out until you `streamnb learn` it again"
            for path in outdated(backend.journal.store, call.config.model)
        )
        _carry_out(backend, plan, yes)


@command(group=model_app)
def export(
    call: Invocation,
    file: Annotated[str, typer.Argument(metavar="FILE", help="With --json, - is standard output.")] = "-",
    as_json: Annotated[bool, typer.Option("--json", help="Write labels, pi and theta instead.")] = False,
    max_values: Annotated[
        int, typer.Option(min=1, metavar="N", help="With --json, the most numbers in one field's theta.")
    ] = 2_000_000,
    yes: Annotated[bool, typer.Option("--yes", help="Replace FILE even if it is no earlier export.")] = False,
) -> None:
    """Write the model that is served to a file."""
    from pathlib import Path

    import msgspec

    from streamnb import export
    from streamnb.parameters import parameters
    from streamnb.replica import Replica

    if file == "-" and not as_json:
        raise ConfigError("name a FILE to write, or pass --json")
    if file != "-":
        _require_replaceable(file, as_json, yes)
    with call.backend() as backend:
        replica = Replica(backend.journal)
        replica.catch_up()
    with replica.reading() as version:
        if not as_json:
            export.write(version.model, file)
        else:
            facts = {"version": version.number, **parameters(version.model, max_values)}
            for name, field in facts["fields"].items():
                if field.get("omitted"):
                    say(
                        f"{name}: {field['omitted']:,} rarer features are left out. Raise --max-values for them."
                    )
            if file == "-":
                emit([facts])
            else:
                try:
                    Path(file).write_bytes(msgspec.json.encode(facts) + b"\n")
                except OSError as error:
                    raise StreamnbError(f"{file}: {error.strerror}") from None
        pinned = f', the pinned "{version.pinned}"' if version.pinned else ""
        say(f"exported version {version.number}{pinned}, with {version.model.state.examples:,} examples")


@command(group=model_app, name="import")
def import_model(
    call: Invocation,
    file: Annotated[str, typer.Argument(metavar="FILE", help="An exported model.")],
    merge: Annotated[bool, typer.Option("--merge", help="Add its counts to the model's.")] = False,
    yes: Yes = False,
) -> None:
    """Replace the model with an exported one, or add that to it."""
    import hashlib

    from streamnb import export, rollback

    model = export.read(file)
    with _managing(call) as backend:
        if not merge:
            plan = rollback.plan_import(backend, model, file)
            _carry_out(backend, plan, yes or plan.header.is_blank)
            return
        with open(file, "rb") as opened:
            digest = hashlib.file_digest(opened, "sha256").hexdigest()
        added = rollback.merge(backend, model, file, digest)
        say(f"added {model.state.examples:,} examples" if added else f"{file} has been merged already")
        _finish(backend)


@contextmanager
def _managing(call: Invocation) -> Iterator["Backend"]:
    from streamnb.store.protocol import Conflict

    with call.backend() as backend:
        backend.journal.store.verify()
        try:
            yield backend
        except Conflict:
            raise StreamnbError(
                "another command changed the model or the snapshot meanwhile. Try again."
            ) from None


def _require_replaceable(file: str, as_json: bool, yes: bool) -> None:
    """`learn` and `predict` read the file that they are given, so a slip here is easy."""
    import re
    from pathlib import Path

    path, own = Path(file), rb'\{"version":\d+,"labels":' if as_json else rb"streamnb model\n"
    with suppress(OSError):
        if not path.is_file():
            # JSON is written in place, so it can also go to a pipe.
            if path.is_dir() or (path.exists() and not as_json):
                raise ConfigError(f"{path} is not a file. Name a FILE to write.")
            return
        with path.open("rb") as opened:
            start = opened.read(64)
        if start and not yes and not re.match(own, start):
            raise ConfigError(
                f"{file} is not an earlier export of this kind. Choose another name, or add --yes to replace it."
            )


def _time(text: str | None, flag: str) -> float | None:
    from streamnb.features.times import event_times

    refused: dict[int, str] = {}
    time_s = float(event_times([text], flag, refused)[0])
    if refused:
        raise ConfigError(refused[0])
    return None if text is None else time_s


def _agree(notes: list[str], yes: bool) -> None:
    say("this will:" if yes else "this would:")
    for note in sorted(notes, key=lambda note: note.startswith("warning")):
        say(note if note.startswith("warning") else f"  {note}")
    if not yes:
        raise ConfigError("nothing was changed. Add --yes to go ahead.")


def _carry_out(backend: "Backend", plan: "Plan", yes: bool) -> None:
    from streamnb.rollback import carry_out

    _agree(plan.notes, yes)
    if before := carry_out(backend, plan):
        say(f"to undo it: streamnb model restore {before.name} --forget-skips")
    _finish(backend)


def _finish(backend: "Backend") -> None:
    """On the embedded backend no worker may be running, so their part is done here."""
    from ..merger import Merger
    from ..trainer import Trainer

    if not backend.is_embedded:
        say("done; trainers and the merger go on from here, and `streamnb status` shows their lag")
        return
    for kind in Trainer, Merger:
        kind(backend, threading.Event(), drain=True).run()
    summary = backend.journal.summary()
    say(f"version {summary.version} has {summary.examples:,} examples in {len(summary.classes):,} classes")
