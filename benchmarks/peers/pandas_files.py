"""The usual script for a CSV file: `learn FILE MODEL NGRAMS` or `predict FILE MODEL`."""

import pickle
import sys

import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB

# Words and single punctuation marks, which are streamnb's tokens in text written with spaces.
TOKENS = r"\w+|[^\w\s]"


def main(task: str, file: str, saved: str, ngrams: str = "1") -> None:
    rows = pd.read_csv(file, dtype=str, keep_default_na=False)
    if task == "learn":
        words = CountVectorizer(token_pattern=TOKENS, ngram_range=(1, int(ngrams)))
        model = MultinomialNB().fit(words.fit_transform(rows["text"]), rows["label"])
        with open(saved, "wb") as out:
            pickle.dump((words, model), out)
        return
    with open(saved, "rb") as stored:
        words, model = pickle.load(stored)
    probabilities = model.predict_proba(words.transform(rows["text"]))
    answers = {
        "label": model.classes_[probabilities.argmax(axis=1)],
        "probability": probabilities.max(axis=1),
    }
    pd.DataFrame({"id": rows.index + 2, **answers}).to_json(sys.stdout, orient="records", lines=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
