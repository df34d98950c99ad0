"""Near-duplicates that lie in different splits."""

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.csgraph import connected_components

from noisyfilter.decide.copies import arrange
from noisyfilter.decide.survey import DUPLICATE_DISTANCE, are_duplicates
from noisyfilter.embed import Embedding, Pass
from noisyfilter.methods.noise_model.near_copies import NEARNESS
from noisyfilter.results.findings import Splits
from noisyfilter.runtime.devices import take
from noisyfilter.search import Space, choose_backend
from noisyfilter.search.space import normalise_

NEIGHBOURS = 8


def find_leaks(job: Pass, embedding: Embedding | None) -> Splits | None:
    """Among all rows, since an unlabeled test set leaks as well as any."""
    if job.samples.splits is None:
        return None
    names, codes = np.unique(np.array(job.samples.splits, object), return_inverse=True)
    leak_of = np.full(len(codes), -1, np.int32)
    if embedding is not None and embedding.source != "probabilities" and len(names) > 1:
        # Short texts that differ only in their rare words lie close without being copies.
        share = DUPLICATE_DISTANCE if embedding.source == "text" else NEARNESS
        group = _copy_groups(job, embedding.features, share)
        # Each row is paired with its group's first row, and that row's split with any other.
        first = np.unique(group, return_index=True)[1][group]
        elsewhere = np.flatnonzero(codes != codes[first])
        other = np.full(group.max() + 1, -1)
        other[group[elsewhere]] = elsewhere
        leak_of[:] = np.where(codes == codes[first], other[group], first)
    return Splits(names.tolist(), codes.astype(np.int32), leak_of)


def _copy_groups(job: Pass, features: torch.Tensor, share: float) -> np.ndarray:
    alike = torch.zeros(len(features), dtype=torch.int64, device=features.device)
    chosen, stand_in = arrange(features, alike, alike, job.seed, merge=True)
    distinct = take(features, chosen.to(features.device))
    backend = choose_backend(job.search, features.device)
    space = Space(distinct, backend, job.seed, unit=normalise_(distinct))
    ids, distances = (column.cpu().numpy() for column in space.neighbours(NEIGHBOURS))
    rows, places = np.nonzero(are_duplicates(space, ids, distances, share))
    links = scipy.sparse.coo_array((places + 1, (rows, ids[rows, places])), (len(space),) * 2)
    return connected_components(links)[1][stand_in.numpy()]
