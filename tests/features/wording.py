"""The wording behind a text's keys."""

import numpy as np

from streamnb.features.tokens import names_by_key, text_keys


def text_names(texts, ngrams, distinct):
    """One name for each key that `text_keys` gives, in its order."""
    names = names_by_key(texts, ngrams, np.empty(0, np.uint64))
    return [names[key] for key in text_keys(texts, ngrams, distinct)[1].tolist()]
