import numpy as np
import pytest
from scipy.special import log_softmax
from sklearn import naive_bayes
from sklearn.feature_extraction.text import CountVectorizer

from streamnb import Classifier
from tests.states import texts

pytestmark = pytest.mark.parametrize("seed", range(8))


def draw(seed):
    random = np.random.default_rng(seed)
    rows, classes = random.integers(20, 200), random.integers(2, 7)
    labels = np.array([f"c{c}" for c in random.integers(classes, size=rows)])
    return random, labels, random.uniform(0.1, 3, rows), float(random.choice([0.01, 0.5, 1, 4]))


def learned(fields, columns, labels, weights, random, **settings):
    """Learned in random batches."""
    events = [
        {"label": label, "w": weight, **{name: values[row] for name, values in columns.items()}}
        for row, (label, weight) in enumerate(zip(labels.tolist(), weights.tolist(), strict=True))
    ]
    model = Classifier(fields, weight="w", **settings)
    for batch in np.array_split(random.permutation(len(events)), 5):
        model.learn([events[row] for row in batch])
    return model, events


def assert_agree(model, events, classes, joint):
    assert model.classes == list(classes)
    ours = [list(scores.values()) for scores in model.joint_log_likelihood(events)]
    np.testing.assert_allclose(ours, joint, rtol=1e-9, atol=1e-9)
    ours = [list(scores.values()) for scores in model.probabilities(events)]
    np.testing.assert_allclose(ours, np.exp(log_softmax(joint, axis=1)), rtol=0, atol=1e-9)


def reference(family, smoothing):
    """Ours adds a uniform log prior to a complement score, where theirs adds none."""
    kinds = {"multinomial": "MultinomialNB", "complement": "ComplementNB", "bernoulli": "BernoulliNB"}
    return getattr(naive_bayes, kinds[family])(
        alpha=smoothing
    ), "uniform" if family == "complement" else "empirical"


def joint_of(theirs, x):
    return theirs.predict_joint_log_proba(x) - np.log(len(theirs.classes_)) * isinstance(
        theirs, naive_bayes.ComplementNB
    )


@pytest.mark.parametrize("family", ["multinomial", "complement", "bernoulli"])
@pytest.mark.parametrize("form", ["list", "sparse"])
def test_counts(seed, family, form):
    random, labels, weights, smoothing = draw(seed)
    x = random.poisson(0.7, (len(labels), 12)) * random.uniform(0.5, 2, 12)
    x[:, 5] = 0
    values = (
        x.tolist()
        if form == "list"
        else [{"size": 12, "indices": np.flatnonzero(r), "values": r[r > 0]} for r in x]
    )
    theirs, prior = reference(family, smoothing)
    field = {"type": "counts", "family": family, "binary": family == "bernoulli"}
    model, events = learned(
        {"x": field}, {"x": values}, labels, weights, random, smoothing=smoothing, prior=prior
    )
    theirs.fit(x, labels, weights)
    assert_agree(
        model, [*events, {"x": [1] * 12}], theirs.classes_, joint_of(theirs, np.vstack([x, np.ones(12)]))
    )
    np.testing.assert_allclose(model.theta["x"], theirs.feature_log_prob_, rtol=1e-9)


@pytest.mark.parametrize("family", ["multinomial", "complement", "bernoulli"])
def test_text(seed, family):
    random, labels, weights, smoothing = draw(seed)
    ngrams, binary = 1 + seed % 3, family == "bernoulli" or seed % 2 == 1
    train, test = ([event["text"] for event in texts(len(labels), seed + shift)] for shift in (0, 100))
    theirs, prior = reference(family, smoothing)
    field = {"type": "text", "family": family, "ngrams": ngrams, "binary": binary}
    model, _ = learned({"x": field}, {"x": train}, labels, weights, random, smoothing=smoothing, prior=prior)
    words = CountVectorizer(ngram_range=(1, ngrams), binary=binary)
    theirs.fit(words.fit_transform(train), labels, weights)
    assert_agree(
        model, [{"x": text} for text in test], theirs.classes_, joint_of(theirs, words.transform(test))
    )
    name, column = max(words.vocabulary_.items())
    np.testing.assert_allclose(model.theta["x"][name], theirs.feature_log_prob_[:, column], rtol=1e-9)


def test_gaussian(seed):
    random, labels, _, _ = draw(seed)
    labels = np.tile(labels, 3)
    x = random.normal(random.uniform(-50, 50, 4), 10.0 ** random.uniform(-7, 3), (len(labels), 4))
    x -= x.mean(axis=0)
    model, events = learned(
        {"x": "number"}, {"x": x.tolist()}, labels, np.ones(len(x)), random, prior="empirical"
    )
    theirs = naive_bayes.GaussianNB().fit(x, labels)
    assert_agree(model, events, theirs.classes_, theirs.predict_joint_log_proba(x))
    np.testing.assert_allclose(model.theta["x"].variance, theirs.var_, rtol=1e-9)


def test_categories_bins_and_counts_together(seed):
    random, labels, weights, smoothing = draw(seed)
    colours, counts = random.integers(4, size=len(labels)), random.poisson(2, (len(labels), 3))
    numbers = random.normal(0, 5, (len(labels), 2)).round()
    fields = {"colour": "category", "numbers": {"type": "number", "family": "binned"}, "counts": "counts"}
    columns = {"colour": colours.tolist(), "numbers": numbers.tolist(), "counts": counts.tolist()}
    model, events = learned(fields, columns, labels, weights, random, smoothing=smoothing, prior="empirical")
    bins = np.sign(numbers) * (1 + np.floor(2 * np.log2(np.maximum(np.abs(numbers), 1))))
    codes = np.column_stack([np.unique(column, return_inverse=True)[1] for column in (colours, *bins.T)])
    first = naive_bayes.CategoricalNB(alpha=smoothing).fit(codes, labels, weights)
    second = naive_bayes.MultinomialNB(alpha=smoothing).fit(counts, labels, weights)
    joint = (
        first.predict_joint_log_proba(codes) + second.predict_joint_log_proba(counts) - first.class_log_prior_
    )
    assert_agree(model, events, first.classes_, joint)
