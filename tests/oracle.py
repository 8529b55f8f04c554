"""Every score by its definition, in plain float64 loops. Nothing here shares code with the library."""

import collections
import itertools
import math
from fractions import Fraction

import numpy as np

TIE = 1e-9
EARTH_RADIUS = 6371.0088
SAME_ANGLE = 2e-15


def directions(rows):
    rows = rows / np.abs(rows).max(axis=-1, keepdims=True)
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def distances_from(row, rows, metric="euclidean"):
    if metric == "cosine":
        u, v = directions(row), directions(rows)
        angles = 2 * np.arctan2(np.linalg.norm(v - u, axis=1), np.linalg.norm(v + u, axis=1))
        return np.where(angles > SAME_ANGLE, 2 * np.sin(angles / 2) ** 2, 0)
    if metric == "haversine":
        turns = np.round((rows[:, 1] - row[1]) / 360)
        north, east = np.radians([rows[:, 0] - row[0], (rows[:, 1] - 180 * turns) - (row[1] + 180 * turns)])
        parallels = np.sin(np.radians(90 - abs(row[0]))) * np.sin(np.radians(90 - abs(rows[:, 0])))
        angles = 2 * np.arcsin(
            np.minimum(np.sin(north / 2) ** 2 + parallels * np.sin(east / 2) ** 2, 1) ** 0.5
        )
        return np.where(angles > SAME_ANGLE, EARTH_RADIUS * angles, 0)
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


def distinct_rows(rows, metric):
    """In canonical order, with their counts."""
    distinct, counts = np.unique(rows, axis=0, return_counts=True)
    if metric not in ("cosine", "haversine"):
        return distinct, counts
    first = [np.argmin(distances_from(row, distinct, metric)) for row in distinct]
    distinct, counts = distinct[np.unique(first)], np.bincount(first, counts)[np.unique(first)].astype(int)
    if metric == "cosine":
        keys = directions(distinct).round(14)
    else:
        keys = np.column_stack([distinct[:, 0], 180 - (180 - distinct[:, 1]) % 360])
    order = np.lexsort(keys.T[::-1])
    return distinct[order], counts[order]


class Oracle:
    """Scores rows one at a time and remembers what it learns, so a few of many rows are cheap."""

    def __init__(self, known, k, metric="euclidean"):
        self.rows, self.k, self.metric = as_rows(known), k, metric
        self.distinct, self.counts = distinct_rows(self.rows, metric)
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

    def vote(self, row, own, values, own_value, near=None):
        near, equal = self.hood(row)[0] if near is None else near, self.hood(row)[2]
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

    def over_all(self, function):
        """A value for each distinct row."""
        if function.__name__ not in self.seen:
            self.seen[function.__name__] = np.array([self.once(function, row) for row in self.distinct])
        return self.seen[function.__name__]

    def over(self, function, rows):
        return np.array([self.once(function, self.distinct[o]) for o in rows])

    def distances(self, row):
        return distances_from(row, self.distinct, self.metric)

    def own_kth(self, row):
        return self.kth(row, 1)

    def db(self, row, own, radius=None):
        radius = np.median(self.over_all(self.own_kth)) if radius is None else radius
        return self.counts[self.distances(row) > radius * (1 + TIE)].sum() / len(self.rows)

    def exactly_k(self, row):
        """In canonical order."""
        near, d, _ = self.hood(row)
        tied = d * (1 + TIE) >= d[self.k - 1]
        return np.sort([*near[~tied], *np.sort(near[tied])][: self.k])

    def chaining(self, row):
        rest, k, edges = self.distinct[self.exactly_k(row)], self.k, []
        gaps = distances_from(row, rest, self.metric)
        while len(rest):
            i = np.argmax(gaps <= gaps.min() * (1 + TIE))
            edges.append(gaps[i])
            gaps = np.minimum(gaps, distances_from(rest[i], rest, self.metric))
            rest, gaps = np.delete(rest, i, axis=0), np.delete(gaps, i)
        return sum(2 * (k + 1 - i) / (k * (k + 1)) * edge for i, edge in enumerate(edges, 1))

    def cof(self, row, own):
        near, ours = self.exactly_k(row), self.once(self.chaining, row)
        return ours / self.vote(row, own, self.over(self.chaining, near), ours, near)

    def ldof(self, row, own):
        near = self.distinct[self.exactly_k(row)]
        between = sum(distances_from(o, near, self.metric).sum() for o in near) / (self.k * (self.k - 1))
        return distances_from(row, near, self.metric).mean() / between

    def abod(self, row, own):
        """In exact fractions, since a far row's values agree in nearly all their digits."""
        near = self.distinct[self.exactly_k(row)]
        vectors = [[Fraction(o) - Fraction(p) for o, p in zip(other, row, strict=True)] for other in near]
        sides = zip(np.array(vectors), distances_from(row, near), strict=True)
        pairs = [
            (a @ b / (a @ a) / (b @ b), Fraction(1 / length_a / length_b))
            for (a, length_a), (b, length_b) in itertools.combinations(sides, 2)
        ]
        values, weights = np.array([(float(v - pairs[0][0]), float(w)) for v, w in pairs]).T
        return -np.average(
            (values - np.average(values, weights=weights)) ** 2, weights=weights / weights.max()
        )

    def reverse(self, row):
        d = self.distances(row)
        return np.flatnonzero((d > 0) & (d <= self.over_all(self.k_distance) * (1 + TIE)))

    def odin(self, row, own):
        return 1 - (self.counts[self.reverse(row)].sum() + self.hood(row)[2] - own) / self.k

    def inflo(self, row, own):
        near, reverse = self.hood(row)[0], self.reverse(row)
        if np.isin(near, reverse).all():
            return 1.0
        space = np.union1d(near, reverse)
        return self.vote(row, own, self.k_distance(row) / self.over_all(self.k_distance)[space], 1, space)

    def root_mean_square(self, row):
        return math.hypot(*self.hood(row)[1]) / math.sqrt(len(self.hood(row)[1]))

    def plof(self, row, own=1):
        ours = self.root_mean_square(row)
        excess = ours / self.vote(row, own, self.over_hood(self.root_mean_square, row), ours) - 1
        return excess if excess > TIE else 0.0

    def loop(self, row, own, extent=2):
        plof, usual = self.plof(row, own), np.mean(self.over_all(self.plof) ** 2) ** 0.5
        return math.erf(plof / (extent * usual * math.sqrt(2))) if usual else float(plof > 0)

    def extended(self, row, own):
        """S(p) of RDOS."""
        near, lists, d = self.exactly_k(row), self.over_all(self.exactly_k), self.distances(row)
        member = np.isin(lists, near).any(axis=1)
        member[near] = True
        member[(lists == np.argmin(d)).any(axis=1) if own else self.reverse(row)] = True
        return np.flatnonzero(member & (d > 0))

    def density(self, row, own, bandwidth):
        key = "density", row.tobytes(), own, bandwidth
        if key not in self.seen:
            d = np.append(self.distances(row)[self.extended(row, own)], 0)
            self.seen[key] = np.exp(-((d / bandwidth) ** 2) / 2).mean()
        return self.seen[key]

    def rdos(self, row, own, bandwidth=None):
        h = np.median(self.over_all(self.k_distance)) if bandwidth is None else bandwidth
        near, ours = self.extended(row, own), self.density(row, own, h)
        return self.vote(row, own, [self.density(self.distinct[o], 1, h) for o in near], ours, near) / ours

    def score(self, method, rows, own=True, **options):
        return np.array([getattr(self, method)(row, int(own), **options) for row in as_rows(rows)])


def score(x, method, k, reference=None, metric="euclidean", **options):
    truth = Oracle(x if reference is None else reference, k, metric)
    return truth.score(method, x, own=reference is None, **options)


def elect(row, voters, labels, k, metric):
    """The commonest label among the k nearest voters and their ties."""
    d = distances_from(row, voters, metric)
    near = np.flatnonzero(d <= np.sort(d)[min(k, len(d)) - 1] * (1 + TIE))
    votes = collections.Counter(labels[near])
    near = [o for o in near if votes[labels[o]] == max(votes.values())]
    return min((*voters[o], labels[o]) for o in near if d[o] <= d[near].min() * (1 + TIE))[-1]


def score_in_regions(x, k, labels, reference=None, metric="euclidean", *, clusters=False):
    """``knnlof`` with a label for each known row. Where the labels are ``clusters``, every row votes."""
    x, labels = as_rows(x), np.array(labels)
    known = x if reference is None else as_rows(reference)

    def fill(labels):
        voters = labels >= 0
        for i in np.flatnonzero(~voters) if voters.any() else ():
            labels[i] = elect(known[i], known[voters], labels[voters], k, metric)
        return labels

    if clusters:
        others = (np.arange(len(known)) != i for i in range(len(known)))
        labels = np.array(
            [elect(row, known[o], labels[o], k, metric) for row, o in zip(known, others, strict=True)]
        )
    for label in set(fill(labels)):
        if len(distinct_rows(known[labels == label], metric)[0]) <= k:
            labels[labels == label] = -1
    fill(labels)
    ours = labels if reference is None else np.array([elect(row, known, labels, k, metric) for row in x])
    scores = np.empty(len(x))
    for label in set(ours):
        region = Oracle(known[labels == label], k, metric)
        scores[ours == label] = region.score("knnlof", x[ours == label], own=reference is None)
    return scores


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
