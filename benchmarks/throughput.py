"""CPU per event of learning and scoring text through a real broker, one event a message.

The contenders take turns on the same messages, on a Kafka and a Redis of the benchmark's own. A cost
is the CPU of whole processes, warm start included; streamnb's is that of all its workers and Redis.
The broker's CPU is charged to nobody. Run it while the machine is otherwise idle.
"""

import argparse
import os
import platform
import sys
import tempfile
from pathlib import Path

from tests.servers import KafkaServer, RedisServer, Unavailable

from . import data, report
from .contenders import CONTENDERS, Result, Round
from .stream import published

REAL_SETS = ["sms_spam", "ag_news", "banking77"]
REDIS_CONF = Path(__file__).parents[1] / "config" / "redis.conf"
WARM_UP_EVENTS = 30_000


class Broker(KafkaServer):
    # With the optimising compiler, which the tests leave off to start sooner.
    java_options = ("-Xms1g", "-Xmx1g")


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.throughput", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, metavar="FOLDER", help="holds SET.train.jsonl.gz, with the keys label and text")
    add(
        "--sets", nargs="+", metavar="SET", help=f"default: {' '.join(REAL_SETS)}; generated text always runs"
    )
    add("--events", type=int, default=500_000, metavar="N", help="default: %(default)s")
    add("--repeats", type=int, default=3, metavar="R", help="default: %(default)s")
    add("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    args = parser.parse_args()
    if args.events < 1 or args.repeats < 1:
        parser.error("--events and --repeats must be at least 1")
    args.sets = [name for name in args.sets or (REAL_SETS if args.data else []) if name != data.GENERATED]
    for name in args.sets:
        if not args.data:
            parser.error(f"pass --data with the folder that holds {name}")
        if not data.file_of(args.data, name).is_file():
            parser.error(f"there is no {data.file_of(args.data, name)}")
    return args


def measure(args: argparse.Namespace, servers: str, redis_url: str, folder: Path) -> None:
    def play(examples: list[data.Example], title: str) -> dict[str, Result]:
        print(title, file=sys.stderr)
        with published(servers, examples) as stream:
            return {name: CONTENDERS[name](Round(stream, redis_url, folder)) for name in args.contenders}

    print(f"{args.events:,} events, median of {args.repeats}", end="; ")
    print(f"Python {platform.python_version()}, {os.cpu_count()} {platform.machine()} cores", flush=True)
    for name in [*args.sets, data.GENERATED]:
        if name == data.GENERATED:
            examples = data.zipf(args.events)
        else:
            examples = data.repeated(data.file_of(args.data, name), args.events)
        # Each set has its own, since its text may reach code that has not been compiled yet.
        play(examples[:WARM_UP_EVENTS], f"{name}: warming up")
        rounds = [play(examples, f"{name}: round {i + 1} of {args.repeats}") for i in range(args.repeats)]
        results = {contender: [one[contender] for one in rounds] for contender in args.contenders}
        print(f"\n{name}\n\n{report.table(results, args.events)}", flush=True)


def main() -> None:
    args = arguments()
    try:
        with (
            tempfile.TemporaryDirectory(prefix="streamnb-bench-") as folder,
            Broker(Path(folder, "kafka")) as kafka,
            RedisServer(Path(folder, "redis"), REDIS_CONF) as redis,
        ):
            measure(args, kafka.servers, redis.url, Path(folder))
    except Unavailable as error:
        sys.exit(f"To run the benchmark, {error}.")


if __name__ == "__main__":
    main()
