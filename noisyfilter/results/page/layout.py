"""A two-dimensional map of a sample of the features."""

import numpy as np
lazy from sklearn.manifold import TSNE

from noisyfilter.runtime.threads import single_threaded_numpy

PERPLEXITY = 10


def layout(features: np.ndarray) -> np.ndarray:
    """Coordinates from 0 to 1, by t-SNE."""
    if len(features) <= PERPLEXITY:
        return np.zeros((len(features), 2))
    embedding = TSNE(perplexity=PERPLEXITY, max_iter=400, angle=0.8, init="random", random_state=0)
    # Beside torch and FAISS, a threaded OpenBLAS warns of a hang inside scikit-learn's search.
    with single_threaded_numpy():
        places = embedding.fit_transform(features.astype(np.float32))
    return (places - places.min(axis=0)) / np.ptp(places, axis=0).clip(min=1e-12)
