"""A new user's commands, as processes."""

import csv
import io
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.deployment import COMMAND, Deployment
from tests.states import texts


@pytest.fixture
def user(tmp_path, name):
    with Deployment(tmp_path, name, {}) as deployment:
        (tmp_path / "streamnb.toml").unlink()
        yield deployment


def test_from_a_spreadsheet_to_predictions_beside_its_columns(user):
    rows = [
        f"T{at:04};{row['text']};{at % 9},5;{row['label']}" for at, row in enumerate(texts(200, signal=0.8))
    ]
    label = rows[0].rpartition(";")[2]
    lines = ["Export", "of today", "Ticket ID;Subject;Amount;Team", *rows, f"T9999;café;1,5;{label.upper()}."]
    (user.folder / "tickets.csv").write_text("\n".join(lines), "cp1252")
    options = "--label", "team", "--encoding", "cp1252", "--skip", 2, "--model", "desk"
    said = user.cli("init", "tickets.csv", *options).stderr
    assert "differ only in letter case" in said
    assert "`streamnb learn tickets.csv`" in said
    written = (user.folder / "streamnb.toml").read_text()
    assert "exists already" in user.cli("init", "tickets.csv", "--label", "amount", status=2).stderr
    assert (user.folder / "streamnb.toml").read_text() == written

    said = user.cli("learn", "tickets.csv").stderr
    assert 'model "desk"' in said
    assert "learned 201 rows" in said
    assert "differ only in letter case" in said

    # This file has neither the title nor the label.
    subject = rows[0].split(";")[1]
    (user.folder / "new.csv").write_text(f"subject;amount\n{subject};0,5\nlost;many\nshort\n=1+1;2\n")
    table = list(
        csv.DictReader(io.StringIO(user.cli("predict", "new.csv", "--output", "csv", status=1).stdout))
    )
    assert [row["subject"] for row in table] == [subject, "lost", "", "'=1+1"]
    assert [row["label"] for row in table[:3]] == [label, "", ""]
    assert table[1]["reason"].startswith('refused, line 3: Amount is "many"')
    assert table[2]["reason"].startswith('refused, line 4: "short" has 1 cell')

    (user.folder / "test.csv").write_text(f"subject;amount;team\n{subject};1;legal\n")
    for command in ["predict", "test.csv"], ["evaluate", "tickets.csv", "--test", "test.csv"]:
        assert 'never saw the test label "legal" (1 row)' in user.cli(*command).stderr


def test_the_example_in_the_manual(user):
    manual = (Path(__file__).parents[2] / "docs" / "files.md").read_text()
    (example,) = re.findall(r"```console\n(.*?)```", manual, re.DOTALL)
    script = [f'set -e; streamnb() {{ {shlex.join(COMMAND)} "$@"; }}']
    script += re.findall(r"^[$>] (.*)", example, re.MULTILINE)
    printed = subprocess.check_output(
        ["sh", "-c", "\n".join(script)], cwd=user.folder, stderr=subprocess.STDOUT, text=True
    )
    lines = iter(printed.splitlines())
    for shown in re.findall(r"^[^$>].*", example, re.MULTILINE):
        assert any(line.startswith(shown.removesuffix("...")) for line in lines), printed


def test_a_file_with_no_rows_says_so(user):
    (user.folder / "empty.csv").write_text("label,text\n")
    for command, status in ("init", 2), ("learn", 1), ("evaluate", 1):
        assert "empty.csv has no rows" in user.cli(command, "empty.csv", status=status).stderr


def test_a_closed_pipe_ends_quietly(user):
    user.cli("learn", user.write("rows.jsonl", texts(300)))
    user.write("many.jsonl", 100 * texts(300))
    for output in "jsonl", "csv":
        process = user.start("predict", "many.jsonl", "--output", output, stdout=subprocess.PIPE)
        with process.stdout:
            assert process.stdout.readline()
        process.wait(120)
        assert len(process.log.read_text().splitlines()) == 1
