"""MultinomialNB.partial_fit on hashed text, beside scikit-learn's: `python -m benchmarks.partial_fit`.

scikit-learn recomputes classes × columns logarithms after every batch, in about 3 GB of memory. streamnb
adds a batch's cells and computes the rest when it predicts, so each batch is also timed with a prediction.
"""

import argparse
import time
from statistics import median

import numpy as np
from scipy.sparse import csr_array
from sklearn import naive_bayes

from streamnb import estimators


def batch(random, rows, columns, classes, words):
    """Word frequencies follow Zipf's law, and a third of a row's words are particular to its class."""
    labels = random.integers(classes, size=rows)
    ranks = random.zipf(1.2, (rows, words)) % columns
    topical = (random.random((rows, words)) < 1 / 3) * (labels[:, None] + 1) * 7919
    buckets = (ranks + topical) * 2654435761 % columns
    starts = np.arange(rows + 1, dtype=np.int32) * words
    X = csr_array((np.ones(rows * words), buckets.ravel().astype(np.int32), starts), (rows, columns))
    X.sum_duplicates()
    return X, labels


def timed(estimator, X, y, classes):
    """CPU seconds to learn the batch and then to predict it, and the predictions."""
    start = time.process_time()
    estimator.partial_fit(X, y, classes=classes)
    learned = time.process_time()
    predictions = estimator.predict(X)
    return learned - start, time.process_time() - learned, predictions


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in {"batches": 10, "rows": 1000, "columns": 2**20, "classes": 77, "words": 50}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    random, classes = np.random.default_rng(0), np.arange(options.classes)
    ours, theirs = estimators.MultinomialNB(), naive_bayes.MultinomialNB()
    seconds = []
    # The first batch loads the compiled kernels and allocates scikit-learn's tables, and is not counted.
    for _ in range(options.batches + 1):
        X, y = batch(random, options.rows, options.columns, options.classes, options.words)
        *own, own_labels = timed(ours, X, y, classes)
        *other, other_labels = timed(theirs, X, y, classes)
        if (own_labels != other_labels).mean() > 0.001:
            raise SystemExit("the two models disagree")
        seconds.append([[own[0], other[0]], [sum(own), sum(other)]])

    print("| a batch | streamnb, ms | scikit-learn, ms | ratio of totals | median ratio (least to most) |")
    print("| --- | --- | --- | --- | --- |")
    tasks = "partial_fit", "partial_fit, then predict"
    for task, (own, other) in zip(tasks, np.array(seconds[1:]).transpose(1, 2, 0), strict=True):
        ratios = other / own
        print(
            f"| {task} | {1e3 * own.mean():.1f} | {1e3 * other.mean():.1f} | {other.sum() / own.sum():.0f} "
            f"| {median(ratios):.0f} ({ratios.min():.0f} to {ratios.max():.0f}) |"
        )


if __name__ == "__main__":
    main()
