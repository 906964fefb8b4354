"""The estimators against scikit-learn's own, and by its rules."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import naive_bayes
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from streamnb import estimators
from streamnb.estimators import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB

NAMES = estimators.__all__
ATTRIBUTES = """class_count_ class_log_prior_ class_prior_ feature_count_ feature_log_prob_ feature_all_
category_count_ n_categories_ theta_ var_ epsilon_ n_features_in_""".split()  # noqa: SIM905
PRIOR = [0.5, 0.1, 0.15, 0.25]
VARIANTS = [
    *[(name, {}) for name in NAMES],
    ("MultinomialNB", {"alpha": 0.01, "class_prior": PRIOR}),
    ("MultinomialNB", {"alpha": np.linspace(0.1, 3, 8), "fit_prior": False}),
    ("ComplementNB", {"alpha": np.linspace(0.1, 3, 8)}),
    ("ComplementNB", {"alpha": 0.3, "norm": True}),
    ("BernoulliNB", {"binarize": 1.5, "alpha": 2}),
    ("CategoricalNB", {"min_categories": 20, "alpha": 0.5, "fit_prior": False}),
    ("GaussianNB", {"var_smoothing": 0.1, "priors": PRIOR}),
]


def counts(rows=120, columns=8, seed=0):
    random = np.random.default_rng(seed)
    y = random.integers(4, size=rows)
    # In text order these would be 10, 2, 33, 4.
    return random.poisson(random.uniform(0.2, 3, (4, columns))[y]), np.array([2, 4, 10, 33])[y]


def assert_alike(ours, theirs, X, attributes=ATTRIBUTES):
    assert_array_equal(ours.classes_, theirs.classes_)
    assert_array_equal(ours.predict(X), theirs.predict(X))
    for method in "predict_proba", "predict_log_proba", "predict_joint_log_proba":
        assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), rtol=1e-7, atol=1e-9)
    for name in attributes:
        assert hasattr(ours, name) == hasattr(theirs, name), name
        own, other = (getattr(one, name, 0) for one in (ours, theirs))
        for pair in zip(own, other, strict=True) if isinstance(other, list) else [(own, other)]:
            assert_allclose(*pair, rtol=1e-7, atol=1e-12, err_msg=name)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("name", NAMES)
def test_it_passes_scikit_learns_checks(name):
    results = check_estimator(getattr(estimators, name)(), on_fail=None)
    assert {one["check_name"]: one["exception"] for one in results if one["status"] == "failed"} == {}
    assert sum(one["status"] == "passed" for one in results) > 40


@pytest.mark.parametrize("name", NAMES)
def test_the_parameters_and_defaults_are_scikit_learns(name):
    assert getattr(estimators, name)().get_params() == getattr(naive_bayes, name)().get_params()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, sparse.coo_matrix])
@pytest.mark.parametrize(("name", "options"), VARIANTS)
def test_a_fit_equals_scikit_learns(name, options, form):
    X, y = counts()
    ours = getattr(estimators, name)(**options).fit(form(X), y)
    theirs = getattr(naive_bayes, name)(**options).fit(X, y)
    assert_alike(ours, theirs, X)
    assert_allclose(ours.predict_proba(form(X)), theirs.predict_proba(X), atol=1e-9)


@pytest.mark.parametrize("name", ["MultinomialNB", "ComplementNB", "BernoulliNB"])
@pytest.mark.parametrize(
    ("rows", "columns", "density"), [(60, 40_000, 0.002), (70_000, 30, 0.1), (40, 60_000, 0.1)]
)
def test_wide_and_tall_weighted_input_equals_scikit_learns(name, rows, columns, density):
    random = np.random.default_rng(1)
    X = sparse.random_array((rows, columns), density=density, rng=random, format="csr")
    y, weights = random.integers(5, size=rows), random.uniform(0, 2, rows) * (random.random(rows) < 0.9)
    options = {"norm": True} if name == "ComplementNB" else {}
    theirs = getattr(naive_bayes, name)(**options).fit(X, y, weights)
    for form in X, X.toarray():
        ours = getattr(estimators, name)(**options).fit(form, y, weights)
        assert_alike(ours, theirs, form)
        assert_alike(ours, theirs, form[:1], attributes=[])


def test_a_large_batch_of_categories_is_scored_as_its_rows_are_one_by_one():
    X, y = counts(2000)
    ours = CategoricalNB().fit(X, y)
    assert_alike(ours, naive_bayes.CategoricalNB().fit(X, y), X)
    X = X + 0.5
    X[::3, 2], X[::5, 7] = 1e30, ours.n_categories_[7]
    singly = np.vstack([ours.predict_joint_log_proba(X[row : row + 1]) for row in range(30)])
    assert_allclose(ours.predict_joint_log_proba(X)[:30], singly)


@pytest.mark.parametrize("column", [-1, 3])
def test_a_sparse_matrix_with_an_index_outside_its_shape_is_refused(column):
    X = sparse.csr_array(([1.0, 1.0], [0, column], [0, 1, 2]), (2, 3))
    with pytest.raises(ValueError, match="outside its shape"):
        MultinomialNB().fit(X, [0, 1])


@pytest.mark.parametrize("name", NAMES)
def test_batches_and_merges_give_the_single_fit_with_classes_in_any_order(name):
    X, y = counts(600, 500)
    kind, parts = getattr(estimators, name), np.array_split(np.argsort(-y), 5)
    streamed, merged = kind(), kind()
    for part in parts:
        streamed.partial_fit(X[part], y[part]).predict(X[:1])
        merged.merge(pickle.loads(pickle.dumps(kind().fit(X[part], y[part]))))
    for ours in streamed, merged, copy.deepcopy(merged):
        assert_alike(ours, getattr(naive_bayes, name)().fit(X, y), X[:50])


@pytest.mark.parametrize("name", sorted(set(NAMES) - {"GaussianNB"}))
@pytest.mark.parametrize("fit_prior", [True, False])
def test_a_listed_class_without_rows_is_as_in_scikit_learn(name, fit_prior):
    X, y = counts()
    pair = [getattr(module, name)(fit_prior=fit_prior) for module in (estimators, naive_bayes)]
    assert_alike(*[one.partial_fit(X, y, classes=[2, 3, 4, 10, 33]) for one in pair], X)


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["b", "a"]),
        np.array(["b", "a"], object),
        np.array([True, False]),
        np.array([2.0, -1.0]),
        np.array([2**63 + 1, 2**63], np.uint64),
        np.array([b"b", b"a"]),
        np.array(["2024-02-01", "2024-01-01"], "datetime64[D]"),
    ],
)
def test_labels_keep_their_type(labels):
    model = MultinomialNB().partial_fit([[3, 0]], labels[:1]).partial_fit([[0, 3]], labels[1:])
    assert_array_equal(model.predict([[1, 0], [0, 1]]), labels, strict=True)


def test_float32_is_summed_in_float64_and_answered_in_kind():
    X, y = counts()
    model = GaussianNB().fit((X + 1e6).astype(np.float32), y)
    assert model.var_.dtype == model.predict_proba(X.astype(np.float32)).dtype == np.float32
    assert_allclose(model.var_, naive_bayes.GaussianNB().fit(X, y).var_, rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.partial_fit([[1, 1]], [7]), "label 7 is not among the classes"),
        (lambda m: m.partial_fit([[1, 1]], ["0"]), "another kind"),
        (lambda m: m.partial_fit([[1, 1]], [0], classes=[0, 1, 2]), r"but was \[0, 1\]"),
        (lambda m: m.partial_fit([[1, 1]], [0], sample_weight=[-1]), "a weight must be from 0"),
        (lambda m: m.partial_fit([[1, 1e200]], [0]), "must be within"),
        (lambda m: m.partial_fit([[1, np.nan]], [0]), "NaN"),
        (lambda m: m.fit([[1, 1, -1]], [0]), "Negative"),
        (lambda m: m.fit([[1, 1, 1]], [0.5]), "continuous"),
        (lambda m: m.set_params(alpha=-1).partial_fit([[1, 1]], [0]), "alpha is -1"),
        (lambda m: m.set_params(class_prior=[1]).partial_fit([[1, 1]], [0]), "each of 2 classes"),
        (lambda m: m.merge(MultinomialNB().fit([[1, 1, 1]], [0])), "n_features_in_ is 2 here, but 3"),
        (lambda m: m.merge(BernoulliNB().fit([[1, 1]], [0])), "cannot merge"),
    ],
)
def test_a_refusal_changes_nothing(call, message):
    model = MultinomialNB().partial_fit([[3, 0], [0, 1]], [0, 1], classes=[0, 1])
    with pytest.raises(ValueError, match=message):
        call(model)
    assert model.feature_count_.tolist() == [[3, 0], [0, 1]]
    assert_allclose(model.predict_proba([[1, 0]]), [[12 / 17, 5 / 17]])


def test_columns_in_another_order_do_not_merge():
    frame = pd.DataFrame({"a": [1, 0], "b": [0, 1]})
    with pytest.raises(ValueError, match="feature_names_in_"):
        MultinomialNB().fit(frame, [0, 1]).merge(MultinomialNB().fit(frame[["b", "a"]], [0, 1]))


def test_a_category_never_seen_is_skipped_and_a_huge_one_is_refused():
    model = CategoricalNB().fit([[0, 0], [1, 1]], [0, 1])
    assert_allclose(model.predict_proba([[0, 9], [0, 1e30]]), [[2 / 3, 1 / 3]] * 2)
    with pytest.raises(ValueError, match="OrdinalEncoder"):
        model.partial_fit([[0, 10**12]], [0])


def test_a_cell_stored_twice_is_present_once():
    X = sparse.csr_array(([1.0, 1.0], [0, 0], [0, 2]), (1, 2))
    assert BernoulliNB().fit(X, [0]).feature_count_.tolist() == [[1, 0]]
    assert X.nnz == 2


def test_a_grid_search_over_a_pipeline_finds_what_scikit_learns_does():
    X, y = counts()
    texts = [" ".join(f"w{j}" for j, n in enumerate(row) for _ in range(n)) for row in X]
    grid = {"multinomialnb__alpha": [0.1, 1, 300]}
    ours, theirs = (
        GridSearchCV(make_pipeline(CountVectorizer(), kind()), grid, cv=3, scoring="neg_log_loss").fit(
            texts, y
        )
        for kind in (MultinomialNB, naive_bayes.MultinomialNB)
    )
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    assert_array_equal(ours.predict(texts), theirs.predict(texts))
