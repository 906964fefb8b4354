"""scikit-learn's recipe for a stream: hash the words, and call partial_fit on each batch."""

import argparse
import pickle
from pathlib import Path
from typing import Any

from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.naive_bayes import MultinomialNB

from .transport import decoded, publish, serve


def counts(events: list[dict[str, Any]], ngrams: int) -> Any:
    vectorizer = HashingVectorizer(n_features=2**18, alternate_sign=False, norm=None, ngram_range=(1, ngrams))
    return vectorizer.transform([event["text"] for event in events])


def learn(args: argparse.Namespace) -> int:
    model = MultinomialNB()
    for events in decoded(args):
        model.partial_fit(
            counts(events, args.ngrams), [event["label"] for event in events], classes=args.classes
        )
    with Path(args.model).open("wb") as file:
        pickle.dump(model, file, protocol=5)
    return int(model.class_count_.sum())


def score(args: argparse.Namespace) -> int:
    with Path(args.model).open("rb") as file:
        model = pickle.load(file)

    def predict(events: list[dict[str, Any]]) -> Any:
        table = model.predict_proba(counts(events, args.ngrams))
        return zip(model.classes_[table.argmax(axis=1)].tolist(), table.max(axis=1).tolist(), strict=True)

    return publish(args, predict)


if __name__ == "__main__":
    serve(learn, score)
