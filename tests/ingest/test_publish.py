from workers.merger.worker import Merger
from workers.trainer.worker import Trainer


def test_send_cuts_its_lists_to_the_limit_on_a_message(embedded):
    embedded.configure(limits={"message_bytes": 1000})
    events = [{"label": "a", "text": f"word{i}"} for i in range(200)]
    embedded.cli("send", embedded.write("e.jsonl", events), "--to", "labeled", "--pack", 200)
    embedded.drain(Trainer, Merger)
    embedded.assert_learned(events)
