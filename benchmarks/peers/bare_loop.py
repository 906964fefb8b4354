"""The floor: learning only consumes, and scoring only consumes and produces."""

from .transport import Publisher, batches, start

# As long as a short prediction.
REPLY = b"x" * 48


def main() -> None:
    args = start()
    publisher = Publisher(args.servers, args.sink) if args.task == "score" else None
    consumed = 0
    for batch in batches(args.servers, args.source, args.events, args.batch_events):
        values = [message.value() for message in batch]
        consumed += len(values)
        if publisher:
            publisher.deliver([REPLY] * len(values))
    print(consumed)


if __name__ == "__main__":
    main()
