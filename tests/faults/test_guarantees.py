"""docs/guarantees.md and this suite name the same scenarios."""

import re
from pathlib import Path

HERE = Path(__file__).parent


def test_every_cited_test_exists_and_every_scenario_is_cited():
    cited = set(re.findall(r"`(test_\w+)`", (HERE.parents[1] / "docs" / "guarantees.md").read_text()))
    files = [
        file for file in HERE.glob("test_*.py") if file.name not in (Path(__file__).name, "test_soak.py")
    ]
    assert cited == {name for file in files for name in re.findall(r"(?m)^def (test_\w+)", file.read_text())}
