"""The application, and the flags that every command shares."""

import functools
import inspect
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from streamnb.errors import ConfigError

from .terminal import say, start_logging

if TYPE_CHECKING:
    from streamnb.config.service import Config
    from streamnb.journal.backend import Backend

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)

model_app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Look into and manage the model.")
app.add_typer(model_app, name="model")

Command = Callable[..., None]


class Override(NamedTuple):
    """A flag that overrides the setting with the dotted name `key`."""

    key: str
    metavar: str
    help: str
    kind: Any = str


_SHARED = {
    "config": Override("", "FILE", "The configuration. [default: streamnb.toml, or STREAMNB_CONFIG]"),
    "model": Override("model.name", "NAME", "The model's name. [STREAMNB_MODEL]"),
    "kafka": Override("kafka.servers", "HOST:PORT", "Kafka's servers. [STREAMNB_KAFKA]"),
    "redis": Override("redis.url", "URL", "Redis's address. [STREAMNB_REDIS]"),
    "home": Override("home", "FOLDER", "The embedded backend's folder. [STREAMNB_HOME]"),
}
LOG_FLAGS = {
    "log_format": Override("log_format", "FORMAT", "text or json. [default: text, or STREAMNB_LOG_FORMAT]"),
}
WEB_FLAGS = {
    "host": Override("web.host", "ADDRESS", "Any but loopback needs STREAMNB_TOKEN. [default: 127.0.0.1]"),
    "port": Override("web.port", "PORT", "The port; 0 takes any free one. [default: 8000]", int),
}
FILE_FLAGS = {
    "format": Override("files.format", "FORMAT", "csv, tsv, jsonl, json, parquet or libsvm."),
    "encoding": Override("files.encoding", "NAME", "The text's encoding. [default: utf-8]"),
    "columns": Override("files.columns", "A,B,...", "The columns of a table that has no header.", list[str]),
    "skip": Override("files.skip", "N", "Lines to drop from the top of a table.", int),
    "na": Override("files.na", "TEXT", "A cell that means a missing value. May be repeated.", list[str]),
    "ignore": Override("files.ignore", "A,B,...", "Columns to leave out.", list[str]),
    "delimiter": Override("files.delimiter", "CHARACTER", 'What separates cells, such as ";" or tab.'),
    "decimal": Override("files.decimal", "MARK", 'The decimal mark, "." or ",".'),
    "quote": Override("files.quote", "KIND", "How cells are quoted: double, single or none."),
    "first_index": Override("files.first_index", "0|1", "A LIBSVM file's first index.", int),
}


class Invocation:
    """The flags given to a command, and the configuration that they lead to."""

    def __init__(self, flags: dict[str, Any]) -> None:
        self.path: str | None = flags.pop("", None)
        self._log_format: str | None = flags.pop("log_format", None)
        self.flags = flags

    @property
    def log_format(self) -> str:
        chosen = self._log_format or os.environ.get("STREAMNB_LOG_FORMAT") or "text"
        if chosen.lower() not in ("text", "json"):
            raise ConfigError(f"the log format cannot be {chosen!r}. Choose from: text, json.")
        return chosen.lower()

    @functools.cached_property
    def config(self) -> "Config":
        from streamnb.config.load import load

        return load(self.path, self.flags)

    def fit_config(self) -> "Config":
        """From now on, `config` has the stored model's value for each fold setting that it leaves out."""
        from streamnb.journal.backend import Backend

        with Backend(self.config) as backend:
            if backend.may_hold_model:
                self.config = backend.fit_config()
        return self.config

    @contextmanager
    def backend(self, migrates: bool = True) -> Iterator["Backend"]:
        from streamnb.journal.backend import Backend

        with Backend(self.config, migrates) as backend:
            say(f'streamnb: model "{self.config.model.name}" on {backend.describe()}')
            yield backend


def _parameter(name: str, kind: Any, **options: Any) -> inspect.Parameter:
    annotation = Annotated[kind | None, typer.Option(f"--{name.replace('_', '-')}", **options)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _parameters(flags: dict[str, Override]) -> list[inspect.Parameter]:
    return [_parameter(name, flag.kind, metavar=flag.metavar, help=flag.help) for name, flag in flags.items()]


def _settings(flags: dict[str, Override], given: dict[str, Any]) -> dict[str, Any]:
    """Take the flags' values out of a command's arguments."""
    settings = {}
    for name, flag in flags.items():
        value = given.pop(name)
        if value and flag.metavar == "A,B,...":
            value = [part.strip() for item in value for part in item.split(",")]
        if value is not None and value != []:
            settings[flag.key] = value
    return settings


def command(
    flags: dict[str, Override] | None = None,
    group: typer.Typer = app,
    name: str | None = None,
    log_level: int = logging.WARNING,
) -> Callable[[Command], Command]:
    """Register a function whose first argument is an Invocation, with the shared flags and any others."""
    all_flags = (flags or {}) | _SHARED

    def register(function: Command) -> Command:
        def run(context: typer.Context, **arguments: Any) -> None:
            call = Invocation(context.obj | _settings(all_flags, arguments))
            start_logging(log_level, as_json="log_format" in all_flags and call.log_format == "json")
            function(call, **arguments)

        own = list(inspect.signature(function).parameters.values())[1:]
        group.command(name or function.__name__, help=function.__doc__)(
            _with_parameters(run, own + _parameters(all_flags))
        )
        return function

    return register


def _with_parameters(function: Command, parameters: list[inspect.Parameter]) -> Command:
    """Typer reads a command's flags from its signature, so this is how commands share them."""
    context = inspect.Parameter("context", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=typer.Context)
    function.__signature__ = inspect.Signature([context, *parameters])  # type: ignore[attr-defined]
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in [context, *parameters]}
    return function


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"streamnb {version('streamnb')}")
        raise typer.Exit


def _root(context: typer.Context, **arguments: Any) -> None:
    """Streaming Naive Bayes: learn from labeled events and classify new ones. Try `streamnb demo`."""
    context.obj = _settings(_SHARED, arguments)


_VERSION = _parameter("version", bool, callback=_print_version, is_eager=True, help="Show the version.")
app.callback()(_with_parameters(_root, [*_parameters(_SHARED), _VERSION]))

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Files = Annotated[
    list[str], typer.Argument(metavar="FILE...", help="Files of rows, or - for standard input.")
]
