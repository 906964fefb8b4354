"""scikit-learn on numbers and categories: a GaussianNB, and a MultinomialNB on the hashed categories."""

import argparse
import pickle
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.feature_extraction import FeatureHasher
from sklearn.naive_bayes import GaussianNB, MultinomialNB

from .transport import decoded, publish, serve

HASHER = FeatureHasher(2**10, input_type="string", alternate_sign=False)


def matrices(events: list[dict[str, Any]]) -> list[Any]:
    fields = {key: value for key, value in events[0].items() if key not in ("id", "label")}
    numbers = itemgetter(*(key for key, value in fields.items() if not isinstance(value, str)))
    categories = [key for key, value in fields.items() if isinstance(value, str)]
    hashed = [HASHER.transform(map(itemgetter(*categories), events))] if categories else []
    return [np.array(list(map(numbers, events)), float), *hashed]


def learn(args: argparse.Namespace) -> int:
    models = GaussianNB(), MultinomialNB(fit_prior=False)
    for events in decoded(args):
        labels = np.array([event["label"] for event in events])
        for model, matrix in zip(models, matrices(events), strict=False):
            model.partial_fit(matrix, labels, classes=args.classes)
    Path(args.model).write_bytes(pickle.dumps(models))
    return int(models[0].class_count_.sum())


def score(args: argparse.Namespace) -> int:
    models = pickle.loads(Path(args.model).read_bytes())

    def predict(events: list[dict[str, Any]]) -> Any:
        pairs = zip(models, matrices(events), strict=False)
        table = softmax(sum(model.predict_joint_log_proba(matrix) for model, matrix in pairs), axis=1)
        return zip(models[0].classes_[table.argmax(axis=1)].tolist(), table.max(axis=1).tolist(), strict=True)

    return publish(args, predict)


if __name__ == "__main__":
    serve(learn, score)
