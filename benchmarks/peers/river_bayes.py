"""River's BagOfWords and MultinomialNB, an event at a time."""

import argparse
import pickle
from operator import itemgetter
from pathlib import Path

from river.feature_extraction import BagOfWords
from river.naive_bayes import MultinomialNB

from .transport import decoded, publish, serve

WORDS = BagOfWords(on="text").transform_one


def learn(args: argparse.Namespace) -> int:
    model = MultinomialNB()
    for events in decoded(args):
        for event in events:
            model.learn_one(WORDS(event), event["label"])
    Path(args.model).write_bytes(pickle.dumps(model))
    return sum(model.class_counts.values())


def score(args: argparse.Namespace) -> int:
    model = pickle.loads(Path(args.model).read_bytes())
    return publish(
        args,
        lambda events: [max(model.predict_proba_one(WORDS(e)).items(), key=itemgetter(1)) for e in events],
    )


if __name__ == "__main__":
    serve(learn, score)
