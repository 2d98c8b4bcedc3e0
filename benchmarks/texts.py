"""Synthetic documents, for models of text."""

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer


def tf_idf(counts):
    return TfidfTransformer().fit_transform(counts)


def topics(n_rows, n_words, n_classes, length=60):
    """TF-IDF rows of words with Zipf's frequencies, 15% of which depend on the class."""
    rng = np.random.default_rng(1)
    y = rng.integers(n_classes, size=n_rows)
    words = (n_words ** rng.random((n_rows, length))).astype(int) - 1
    topical = rng.random(words.shape) < 0.15
    words = np.where(topical, (words + 37 * (y[:, None] + 1)) % n_words, words)
    places = np.repeat(np.arange(n_rows), length), words.ravel()
    return tf_idf(sparse.csr_matrix((np.ones(words.size), places), (n_rows, n_words))), y
