"""scikit-learn's five naive Bayes estimators, on the code that the workers run.

>>> first = MultinomialNB().fit([[2, 0]], ["ham"])
>>> second = MultinomialNB().partial_fit([[0, 2]], ["spam"])
>>> first.merge(second).predict_proba([[0, 1]]).round(2)  # 1/4 against 3/4
array([[0.25, 0.75]])
"""

try:
    from sklearn.utils.validation import validate_data as _  # noqa: F401
except ImportError as error:
    raise ImportError(
        "streamnb.estimators needs scikit-learn 1.6 or later. Install it: pip install 'streamnb[sklearn]'"
    ) from error

from .categorical import CategoricalNB
from .counts import BernoulliNB, ComplementNB, MultinomialNB
from .gaussian import GaussianNB

__all__ = ["BernoulliNB", "CategoricalNB", "ComplementNB", "GaussianNB", "MultinomialNB"]
