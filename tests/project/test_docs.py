"""The examples in the documentation are run, loaded, or checked against the command line.

A page's Python blocks run in order, in one namespace and an empty folder, with workers if it uses a Client.
A TOML block is a configuration, or bare keys of one of its tables. A block whose fence ends in `fragment`
only has to compile if it is Python, and is not read otherwise.
"""

import doctest
import importlib
import re
import shlex
import textwrap
import tomllib
from contextlib import ExitStack
from pathlib import Path

import pytest
import typer.main

from streamnb import ConfigError
from streamnb.config.load import load
from streamnb.config.section import build
from streamnb.config.service import Config
from workers import cli
from workers.merger.worker import Merger
from workers.runtime.host import LocalWorkers
from workers.scorer.worker import Scorer
from workers.trainer.worker import Trainer

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^ *```(\w*)( +fragment)? *\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
PYTHON, SHELL = ("python", "pycon", "py"), ("sh", "bash", "shell", "console")
DOCTEST_FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def blocks(page, *languages):
    """Each block's language, first line number, text, and whether it is a fragment."""
    text = (ROOT / page).read_text()
    return [
        (match[1], text.count("\n", 0, match.start(3)) + 1, textwrap.dedent(match[3]), bool(match[2]))
        for match in FENCE.finditer(text)
        if match[1] in languages
    ]


def pages_with(*languages):
    return pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, *languages)])


@pages_with(*PYTHON)
def test_the_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    with ExitStack() as stack:
        running = False
        for _, line, code, fragment in blocks(page, *PYTHON):
            if "Client(" in code and not fragment and not running:
                config = load(flags={"home": str(tmp_path / ".streamnb")})
                running = stack.enter_context(LocalWorkers(config, [Trainer, Merger, Scorer]))
            examples = doctest.DocTestParser().get_doctest(code, names, page, page, line - 1)
            if not examples.examples:
                compiled = compile("\n" * (line - 1) + code, ROOT / page, "exec")
                if not fragment:
                    exec(compiled, names)
            elif not fragment:
                assert (
                    not doctest.DocTestRunner(optionflags=DOCTEST_FLAGS)
                    .run(examples, clear_globs=False)
                    .failed
                )
                names = examples.globs


@pytest.mark.parametrize(
    "module",
    [
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for package in ("streamnb", "workers")
        for path in sorted((ROOT / package).rglob("*.py"))
        if re.search(r"^ *>>> ", path.read_text(), re.MULTILINE)
    ],
)
def test_the_docstring_examples_run(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = doctest.testmod(importlib.import_module(module), optionflags=DOCTEST_FLAGS)
    assert result.attempted
    assert not result.failed


def configuration_problem(text):
    try:
        tables = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        return str(error)
    readings = [tables]
    if not re.search(r"^\[", text, re.MULTILINE):
        readings += [{"model": {"fields": tables}}, *({table: tables} for table in Config.__struct_fields__)]
    problems = []
    for reading in readings:
        try:
            # A page about Kafka need not show Redis. Nothing connects.
            build(Config, {"redis": {"url": "redis://localhost"}} | reading)
            return None
        except ConfigError as error:
            problems.append(str(error))
    return problems[0]


@pages_with("toml")
def test_the_configurations_load(page):
    problems = {
        line: configuration_problem(text) for _, line, text, fragment in blocks(page, "toml") if not fragment
    }
    assert not {f"{page}:{line}": problem for line, problem in problems.items() if problem}


@pytest.fixture(scope="module")
def root_command():
    for module in cli._COMMANDS:
        importlib.import_module(f"workers.cli.{module}")
    return typer.main.get_command(importlib.import_module("workers.cli.app").app)


def calls(language, text):
    """The arguments of each `streamnb` in a block."""
    for line in text.replace("\\\n", " ").splitlines():
        if "streamnb " not in line or (language == "console" and not line.startswith("$ ")):
            continue
        words = shlex.shlex(line.removeprefix("$ "), posix=True, punctuation_chars="();|&")
        words.whitespace_split = True
        commands = [[]]
        for word in words:
            if word and set(word) <= set("();|&"):
                commands.append([])
            elif commands[-1] or not re.match(r"\w+=|(time|exec|sudo|do|then)$", word):
                commands[-1].append(word)
        yield from (command[1:] for command in commands if command and Path(command[0]).name == "streamnb")


def call_problem(command, arguments):
    words = (word.strip("[]") for word in arguments)
    for word in words:
        if re.match(r"--?[A-Za-z]", word):
            flag, given, _ = word.partition("=")
            known = {name: one for one in command.params for name in (*one.opts, *one.secondary_opts)}
            if flag != "--help" and flag not in known:
                return f"there is no {flag}"
            if flag in known and not known[flag].is_flag and not given:
                next(words, None)
        elif hasattr(command, "commands"):
            if word.isupper() or word in ("…", "..."):
                return None
            if word not in command.commands:
                return f"there is no command {word}"
            command = command.commands[word]
    return None


@pages_with(*SHELL)
def test_the_commands_and_their_flags_exist(page, root_command):
    assert not {
        f"{page}:{line}: streamnb {' '.join(arguments)}": problem
        for language, line, text, fragment in blocks(page, *SHELL)
        if not fragment
        for arguments in calls(language, text)
        if (problem := call_problem(root_command, arguments))
    }


def test_these_checks_find_mistakes(root_command):
    text = "A=1 streamnb lern x\ncat x | streamnb --model m predict - \\\n --tpo 3 && streamnb status --json  # ok"
    problems = [call_problem(root_command, arguments) for arguments in calls("sh", text)]
    assert problems == ["there is no command lern", "there is no --tpo", None]
    assert "smoothing" in configuration_problem("[model]\nsmothing = 1")
    assert configuration_problem("smothing = 1")
    assert not configuration_problem("smoothing = 1")
