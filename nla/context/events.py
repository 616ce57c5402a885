"""Articles grouped into events by Markov clustering."""

import numpy as np
from scipy import sparse

INFLATION = 2
PRUNED = 1e-3
MOST_ITERATIONS = 100
ROWS_AT_ONCE = 1024
# Where a day has thousands of articles, the weakest links would fill the memory and be pruned at once.
MOST_LINKS = 100
FORTNIGHT = 14
ALIKE = 0.2


def similarity_graph(vectors: sparse.csr_array, days: np.ndarray) -> sparse.csr_array:
    """Cosines between articles at most a day apart, each article's own among them. `days` ascend."""
    blocks = []
    for day in np.unique(days):
        first, start, stop, last = np.searchsorted(days, [day - 1, day, day + 1, day + 2])
        for top in range(start, stop, ROWS_AT_ONCE):
            cosines = (vectors[top : min(top + ROWS_AT_ONCE, stop)] @ vectors[first:last].T).toarray()
            cosines[range(len(cosines)), range(top - first, top - first + len(cosines))] = 1
            if last - first > MOST_LINKS:
                np.put_along_axis(cosines, cosines.argpartition(-MOST_LINKS)[:, :-MOST_LINKS], 0, axis=1)
            block = sparse.csr_array(cosines)
            blocks.append(
                sparse.csr_array((block.data, block.indices + first, block.indptr), (len(cosines), len(days)))
            )
    return sparse.vstack(blocks, format="csr")


def impact(vectors: sparse.csr_array, days: np.ndarray) -> np.ndarray:
    """For each article, how many like it there are in the fortnight from its day on, over the fortnight before."""
    found = np.ones(len(days))
    for day in np.unique(days):
        first, start, stop, last = np.searchsorted(days, [day - FORTNIGHT, day, day + 1, day + FORTNIGHT])
        for top in range(start, stop, ROWS_AT_ONCE):
            rows = slice(top, min(top + ROWS_AT_ONCE, stop))
            alike = vectors[rows] @ vectors[first:last].T > ALIKE
            found[rows] = alike[:, start - first :].sum(axis=1) / (1 + alike[:, : start - first].sum(axis=1))
    # An article with no words is not even like itself.
    return found.clip(1 / len(days))


def markov_clusters(graph: sparse.csr_array) -> np.ndarray:
    """Each node's cluster, from 0: the node where most of its flow ends."""
    flow = _stochastic(graph)
    for _ in range(MOST_ITERATIONS):
        parts = []
        for top in range(0, flow.shape[0], ROWS_AT_ONCE):
            part = _stochastic((flow[top : top + ROWS_AT_ONCE] @ flow).power(INFLATION))
            # A row's strongest entry always stays.
            least = np.repeat(part.max(axis=1).toarray().ravel().clip(max=PRUNED), np.diff(part.indptr))
            part.data[part.data < least] = 0
            part.eliminate_zeros()
            parts.append(_stochastic(part))
        previous, flow = flow, sparse.vstack(parts, format="csr")
        if abs(flow - previous).max() < 1e-5:
            break
    # Equal articles share their flow among themselves for ever.
    ends = np.asarray(flow.argmax(axis=1)).ravel()
    joined = sparse.coo_array((np.ones(len(ends)), (np.arange(len(ends)), ends)), flow.shape)
    return sparse.csgraph.connected_components(joined + flow * (flow > 0.1), directed=False)[1]


def _stochastic(matrix: sparse.csr_array) -> sparse.csr_array:
    return sparse.csr_array(sparse.diags_array(1 / matrix.sum(axis=1)) @ matrix)
