"""Every score by its definition, in plain float64 loops. Nothing here shares code with the library."""

import numpy as np

TIE = 1e-9


def distances_from(row, rows, metric="euclidean"):
    gaps = np.abs(rows - row)
    largest = gaps.max(axis=1)
    if metric == "chebyshev":
        return largest
    if metric == "manhattan":
        return gaps.sum(axis=1)
    unit = np.where(largest > 0, largest, 1)
    return unit * np.sqrt(((gaps / unit[:, None]) ** 2).sum(axis=1))


def as_rows(x):
    x = np.asarray(x, dtype=np.float64)
    return x.reshape(len(x), -1) + 0.0


def scaled(x, scale, reference=None):
    x = as_rows(x)
    known = x if reference is None else as_rows(reference)
    low, middle, high = np.quantile(known, [0.25, 0.5, 0.75], axis=0)
    deviation = np.where(np.ptp(known, axis=0) > 0, known.std(axis=0), 1)
    centre, divisor = {
        "standard": (known.mean(axis=0), deviation),
        "minmax": (known.min(axis=0), np.ptp(known, axis=0)),
        "robust": (middle, high - low),
    }[scale]
    return (x - centre) / np.where(divisor > 0, divisor, deviation)


class Oracle:
    """Scores rows one at a time and remembers what it learns, so a few of many rows are cheap."""

    def __init__(self, known, k, metric="euclidean"):
        self.rows, self.k, self.metric = as_rows(known), k, metric
        self.distinct, self.counts = np.unique(self.rows, axis=0, return_counts=True)
        self.distinct = np.asfortranarray(self.distinct)
        self.seen = {}

    def hood(self, row):
        """N(p) among the distinct rows, its distances in order, and how many known rows equal p."""
        key = row.tobytes()
        if key not in self.seen:
            d = distances_from(row, self.distinct, self.metric)
            equal = self.counts[d == 0].sum()
            d[d == 0] = np.inf
            near = np.flatnonzero(d <= np.partition(d, self.k - 1)[self.k - 1] * (1 + TIE))
            near = near[np.argsort(d[near], kind="stable")]
            self.seen[key] = near, d[near], equal
        return self.seen[key]

    def once(self, function, row):
        key = function.__name__, row.tobytes()
        if key not in self.seen:
            self.seen[key] = function(row)
        return self.seen[key]

    def over_hood(self, function, row):
        return np.array([self.once(function, self.distinct[o]) for o in self.hood(row)[0]])

    def nearest(self, row, own):
        d = distances_from(row, self.distinct, self.metric)
        return np.sort(np.repeat(d, np.minimum(self.counts, self.k + 1)))[own : own + self.k]

    def k_distance(self, row):
        return self.hood(row)[1][self.k - 1]

    def reach(self, row):
        return np.maximum(self.hood(row)[1], self.over_hood(self.k_distance, row)).mean()

    def dis(self, row):
        d = self.hood(row)[1]
        r, radius = len(d) + 1, self.k_distance(row) * (1 + TIE)
        weights = np.array([(r - i) / r for i in range(2, r + 1)])
        ring = (d > radius / 4).astype(int) + (d > radius / 2)
        return sum(weights[ring == j].mean() * d[ring == j].sum() for j in set(ring)) / r

    def mean_dis(self, row):
        return np.append(self.over_hood(self.dis, row), self.dis(row)).mean()

    def vote(self, row, own, values, own_value):
        near, _, equal = self.hood(row)
        return np.average(np.append(values, own_value), weights=np.append(self.counts[near], equal - own))

    def ratio(self, spacing, row, own):
        return self.vote(row, own, self.once(spacing, row) / self.over_hood(spacing, row), 1)

    def knn(self, row, own):
        return self.nearest(row, own).mean()

    def kth(self, row, own):
        return self.nearest(row, own)[-1]

    def lof(self, row, own):
        return self.ratio(self.reach, row, own)

    def knnlof(self, row, own):
        return self.ratio(self.mean_dis, row, own)

    def score(self, method, rows, own=True):
        return np.array([getattr(self, method)(row, int(own)) for row in as_rows(rows)])


def score(x, method, k, reference=None, metric="euclidean"):
    return Oracle(x if reference is None else reference, k, metric).score(method, x, own=reference is None)


def neighbors(x, k, reference=None, metric="euclidean"):
    """Distances and row numbers, tied rows in row order."""
    x = as_rows(x)
    known = x if reference is None else as_rows(reference)
    distances, indices = [], []
    for i, row in enumerate(x):
        d = distances_from(row, known, metric)
        order = np.array([o for o in np.argsort(d) if reference is not None or o != i])
        tie = np.cumsum(np.append(False, d[order][1:] > d[order][:-1] * (1 + TIE)))
        distances.append(d[order][:k])
        indices.append(order[np.lexsort((order, tie))][:k])
    return np.array(distances), np.array(indices)
