"""scikit-learn's recipe for a stream: hash the words, and call partial_fit on each batch."""

import argparse
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgpack
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.naive_bayes import MultinomialNB

from .transport import Publisher, batches, start

VECTORIZER = HashingVectorizer(n_features=2**18, alternate_sign=False, norm=None)


def vectorized(args: argparse.Namespace) -> Iterator[tuple[list[dict[str, Any]], Any]]:
    for batch in batches(args.servers, args.source, args.events, args.batch_events):
        events = [msgpack.unpackb(message.value()) for message in batch]
        yield events, VECTORIZER.transform([event["text"] for event in events])


def learn(args: argparse.Namespace) -> None:
    model = MultinomialNB()
    for events, counts in vectorized(args):
        model.partial_fit(counts, [event["label"] for event in events], classes=args.classes)
    with Path(args.model).open("wb") as file:
        pickle.dump(model, file, protocol=5)
    print(int(model.class_count_.sum()))


def score(args: argparse.Namespace) -> None:
    with Path(args.model).open("rb") as file:
        model = pickle.load(file)
    publisher = Publisher(args.servers, args.sink)
    pack = msgpack.Packer().pack
    for events, counts in vectorized(args):
        probabilities = model.predict_proba(counts)
        labels = model.classes_[probabilities.argmax(axis=1)].tolist()
        publisher.deliver(
            pack({"id": event["id"], "label": label, "probability": probability})
            for event, label, probability in zip(
                events, labels, probabilities.max(axis=1).tolist(), strict=True
            )
        )


if __name__ == "__main__":
    args = start()
    {"learn": learn, "score": score}[args.task](args)
