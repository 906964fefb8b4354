"""POST /predict as it is written with FastAPI and scikit-learn, by someone who has looked at a profile."""

import argparse
import json
from pathlib import Path

import numpy as np
import sklearn
import uvicorn
from fastapi import FastAPI, Response
from pydantic import BaseModel
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB

from workers.web.server import UVICORN_SETTINGS


class Event(BaseModel):
    id: int | str | None = None
    text: str


def application(file: Path, ngrams: int) -> FastAPI:
    rows = [json.loads(line) for line in file.read_text().splitlines()]
    vectorizer = CountVectorizer(ngram_range=(1, ngrams), dtype=np.float64)
    model = MultinomialNB().fit(
        vectorizer.fit_transform(row["text"] for row in rows), [row["label"] for row in rows]
    )
    # In the usual order, every call would copy the whole matrix to transpose it.
    model.feature_log_prob_ = np.asfortranarray(model.feature_log_prob_)
    sklearn.set_config(assume_finite=True, skip_parameter_validation=True)
    labels, app = model.classes_.tolist(), FastAPI()

    @app.post("/predict")
    async def predict(event: Event) -> Response:
        (probabilities,) = model.predict_proba(vectorizer.transform([event.text]))
        best = probabilities.argmax()
        answer = {"id": event.id, "label": labels[best], "probability": probabilities[best]}
        return Response(json.dumps(answer), media_type="application/json")

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--ngrams", type=int, default=1)
    parser.add_argument("--port", type=int, required=True)
    options = parser.parse_args()
    uvicorn.run(application(options.file, options.ngrams), port=options.port, **UVICORN_SETTINGS)
