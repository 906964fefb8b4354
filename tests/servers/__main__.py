"""`make up` and `make down`."""

import argparse
import sys

from .installation import SERVICES, Unavailable
from .shared import KINDS, SharedServers

ENV = SERVICES / "env"


def up(servers):
    try:
        lines = [f"STREAMNB_{kind.upper()}={servers.start(kind, detach=True)}\n" for kind in KINDS]
    except Unavailable as error:
        down(servers)
        sys.exit(f"To run the local servers, {error}.")
    ENV.write_text("".join(lines))
    print(*lines, sep="", end="")
    print("To use them: export $(cat .services/env)", file=sys.stderr)


def down(servers):
    ENV.unlink(missing_ok=True)
    for kind in KINDS:
        if servers.stop(kind):
            print(f"Stopped {kind} and deleted its data.", file=sys.stderr)


if __name__ == "__main__":
    actions = {"up": up, "down": down}
    parser = argparse.ArgumentParser("python -m tests.servers", description="Local Kafka and Redis.")
    parser.add_argument("action", choices=actions)
    actions[parser.parse_args().action](SharedServers(SERVICES))
