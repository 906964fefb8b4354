import json
import subprocess

import pytest

from workers.merger.worker import Merger
from workers.trainer.worker import Trainer

EVENTS = [{"label": "a", "text": f"word{i}"} for i in range(200)]
COMMANDS = [["send", "--to", "labeled", "--pack", 200], ["learn"]]


@pytest.mark.parametrize("limits", [{"message_bytes": 1000}, {"events_per_list": 7}, {"events_per_list": 1}])
@pytest.mark.parametrize("command", COMMANDS)
def test_lists_are_cut_to_the_limits(embedded, command, limits):
    embedded.configure(limits=limits)
    embedded.cli(*command, embedded.write("e.jsonl", EVENTS))
    embedded.drain(Trainer, Merger)
    embedded.assert_learned(EVENTS)


def test_a_row_past_the_limit_is_named_and_is_learned_once_that_is_raised(embedded):
    embedded.configure(limits={"message_bytes": 1000})
    events = [*EVENTS, {"label": "a", "text": "long " * 300}]
    said = embedded.cli("learn", embedded.write("e.jsonl", events), status=1).stderr
    assert "line 201" in said and "limits.message_bytes is 1,000" in said
    embedded.configure(limits={"message_bytes": 2000})
    embedded.cli("learn", "e.jsonl")
    embedded.assert_learned(events)


def test_the_rows_of_a_pipe_are_learned_as_they_come(embedded):
    learning = embedded.start("learn", "-", stdin=subprocess.PIPE, text=True)
    for count, event in enumerate(EVENTS[:3], 1):
        print(json.dumps(event), file=learning.stdin, flush=True)
        embedded.wait_for_examples(count)
    learning.stdin.close()
    assert learning.wait(60) == 0
    embedded.assert_learned(EVENTS[:3])
