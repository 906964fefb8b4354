"""The examples in docs/http.md, where … stands for anything."""

import re
import shlex
from pathlib import Path

from tests.workers.web.service import AUTO

MANUAL = Path(__file__).parents[3] / "docs" / "http.md"


def test_the_examples_answer_as_shown(serve):
    service = serve(model={"name": "default", "fields": AUTO})
    examples = re.findall(r"^\$ (curl .*)\n(.*)", MANUAL.read_text("utf-8"), re.MULTILINE)
    assert len(examples) >= 4
    for command, shown in examples:
        _, _, url, *data = shlex.split(command)
        target = url.removeprefix("localhost:8000")
        # The type that curl gives to -d.
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        response = service.post(target, content=data[1], headers=form) if data else service.get(target)
        assert re.fullmatch(".*".join(map(re.escape, shown.split("…"))), response.text)
