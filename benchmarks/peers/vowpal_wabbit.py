"""Vowpal Wabbit reading a file: `python -m benchmarks.peers.vowpal_wabbit FILE CLASSES`."""

import json
import re
import sys
import time
from typing import Any

TOKEN = r"[\u3400-\u9fff]|[^\W\u3400-\u9fff]+|[^\w\s]"
"""Words, punctuation marks and single Chinese characters."""


def line(row: dict[str, Any], classes: list[str]) -> str:
    words = " ".join(re.findall(TOKEN, row["text"].lower())).replace(":", "COLON").replace("|", "BAR")
    return f"{classes.index(row['label']) + 1} | {words}\n"


if __name__ == "__main__":
    from vowpalwabbit import Workspace

    started = time.process_time()
    workspace = Workspace(arg_list=["--data", sys.argv[1], "--oaa", sys.argv[2], "--quiet"])
    events = round(workspace.get_weighted_examples())
    print(json.dumps({"events": events, "seconds": time.process_time() - started}))
