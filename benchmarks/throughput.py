"""CPU per event of learning and scoring through a real broker.

The contenders take turns on the same messages, on a Kafka and a Redis of the benchmark's own. streamnb's
cost is the CPU of all its workers and Redis, warm start included. The broker's CPU is charged to nobody.
Run it while the machine is otherwise idle.
"""

import argparse
import os
import platform
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from . import data, report
from .contenders import Result, best_batches, peer, streamnb, wabbit
from .servers import Servers, running
from .stream import Stream, published

TEXTS = ["sms_spam", "ag_news", "banking77", "reuters_r8"]
REAL_SETS = {
    "words": TEXTS,
    "auto": TEXTS,
    "lists": TEXTS[:1],
    "tables": ["elec2", "nsl_kdd"],
    "kafka-python": TEXTS[:1],
    "workers": [],
}
WORDS = {"text": {"type": "text", "family": "multinomial"}}
WARM_UP_EVENTS = 30_000
RIVER_EVENTS = 15_000
TRIAL_EVENTS = 180_000

Contenders = dict[str, Callable[[], Result]]


def fields_of(scenario: str, stream: Stream) -> dict[str, Any]:
    if scenario == "tables":
        return {
            k: "category" if isinstance(v, str) else "number"
            for k, v in stream.rows[0].items()
            if k != "label"
        }
    return {"text": "text"} if scenario == "auto" else WORDS


def contenders(scenario: str, servers: Servers, stream: Stream, args: argparse.Namespace) -> Contenders:
    ours, theirs = (
        partial(streamnb, servers, stream, fields_of(scenario, stream)),
        partial(peer, servers, stream),
    )

    def learner(module: str, *options: object) -> Callable[[], Result]:
        batches = best_batches(partial(theirs, module, TRIAL_EVENTS, *options), args.peer_batches)
        print(f"scikit-learn learns {batches[0]:,} at a time, and scores {batches[1]:,}", flush=True)
        return partial(theirs, module, args.peer_events or stream.events, *options, batches=batches)

    bare = partial(theirs, "bare_loop", stream.events)
    match scenario:
        case "words":
            river = partial(theirs, "river_bayes", RIVER_EVENTS)
            return {
                "streamnb": ours,
                "scikit-learn": learner("scikit_learn"),
                "River": river,
                "bare loop": bare,
            }
        case "auto":
            return {
                "streamnb": ours,
                "scikit-learn": learner("scikit_learn", "--ngrams", 2),
            }
        case "lists":
            drivers = {
                "streamnb": ours,
                "on kafka-python": partial(ours, "kafka-python"),
            }
            return drivers | {"Vowpal Wabbit": partial(wabbit, servers, stream)}
        case "tables":
            return {"streamnb": ours, "scikit-learn": learner("scikit_learn_table")}
        case "kafka-python":
            return {
                "streamnb": partial(ours, scenario),
                "bare loop": partial(bare, "--driver", scenario),
            }
    return {"streamnb": ours} | {f"{n} of each": partial(ours, workers=n) for n in (2, 4, 8)}


def rows_of(scenario: str, name: str, args: argparse.Namespace) -> list[dict[str, Any]]:
    if name != "generated":
        return data.events_in(data.file_of(args.data, name))
    if scenario == "tables":
        return data.table(min(args.events, 200_000))
    return [{"label": label, "text": text} for label, text in data.zipf(args.events)]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.throughput", description=__doc__)
    add = parser.add_argument
    add(
        "--data",
        type=Path,
        metavar="FOLDER",
        help="holds SET.train.jsonl.gz; without it, only generated sets run",
    )
    add("--scenarios", nargs="+", choices=REAL_SETS, default=list(REAL_SETS))
    add("--sets", nargs="+", metavar="SET", help='default: those of each scenario, and "generated"')
    add("--events", type=int, default=1_500_000, metavar="N", help="default: %(default)s")
    add(
        "--peer-events",
        type=int,
        metavar="N",
        help="time scikit-learn on the first N only, without its start",
    )
    add(
        "--peer-batches",
        type=int,
        nargs="+",
        default=[1000, 3000, 10_000, 30_000, 90_000],
        metavar="N",
        help=f"scikit-learn gets the best of these in a trial on {TRIAL_EVENTS:,} events; default: %(default)s",
    )
    add("--repeats", type=int, default=3, metavar="R", help="default: %(default)s")
    args = parser.parse_args()
    if args.events < 100 or args.events % 100 or args.repeats < 1:
        parser.error("--events must be a multiple of 100, and --repeats at least 1")
    if set(args.sets or ()) - {"generated"} and not args.data:
        parser.error("pass --data with the folder that holds the sets")
    return args


def main() -> None:
    args = arguments()
    print(f"{args.events:,} events, median of {args.repeats}", end="; ")
    print(f"Python {platform.python_version()}, {os.cpu_count()} {platform.machine()} cores", flush=True)
    with running() as servers:
        for scenario in args.scenarios:
            per_message = 100 if scenario == "lists" else 1
            for name in args.sets or [*(REAL_SETS[scenario] if args.data else ()), "generated"]:
                print(f"\n{scenario} on {name}", flush=True)
                rows = rows_of(scenario, name, args)
                # Each set may reach code that has not been compiled yet.
                with published(servers.kafka, rows, WARM_UP_EVENTS, per_message) as stream:
                    streamnb(servers, stream, fields_of(scenario, stream))
                with published(servers.kafka, rows, args.events, per_message) as stream:
                    players = contenders(scenario, servers, stream, args)
                    rounds = [
                        {player: play() for player, play in players.items()} for _ in range(args.repeats)
                    ]
                results = {player: [one[player] for one in rounds] for player in players}
                print(f"\n{report.table(results)}", flush=True)


if __name__ == "__main__":
    main()
