"""The true Euclidean scores of a few rows of a large set, by brute force in float64."""

import numpy as np

TOLERANCE = 1e-6
TIE = 1e-9


class Truth:
    def __init__(self, x: np.ndarray, k: int) -> None:
        rows = np.ascontiguousarray(x) + 0  # turns -0.0 into 0.0, so that equal rows have equal bytes
        as_bytes = rows.view(f"V{rows.strides[0]}")[:, 0]
        _, first, self.places, self.counts = np.unique(as_bytes, True, True, True)
        self.points, self.k = rows[first].astype(np.float64), k
        self.centred = self.points - self.points.mean(axis=0)
        self.squares = np.einsum("ij,ij->i", self.centred, self.centred)
        self.hoods: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def search(self, places: np.ndarray) -> None:
        """Note the k nearest other distinct rows and their ties. A matrix product only shortlists them."""
        places = np.setdiff1d(places, list(self.hoods))
        k = min(self.k, len(self.points) - 1)
        stride = max(1, min(32, len(self.points) // (64 * k)))
        for batch in np.array_split(places, 1 + len(places) // 64):
            products = (-2 * self.centred[batch]) @ self.centred.T
            for p, rough in zip(batch, products, strict=True):
                rough += self.squares
                bound = np.partition(rough[::stride], k)[k]
                # Rows that matter lie within the bound of p, which limits their squares and so their error.
                margin = 1e-8 * abs(bound + self.squares[p]) + 1e-11 * self.squares[p]
                near = np.flatnonzero(rough <= bound + margin)
                near = near[(rough[near] <= np.partition(rough[near], k)[k] + margin) & (near != p)]
                distances = np.linalg.norm(self.points[near] - self.points[p], axis=1)
                order = np.argsort(distances)
                order = order[distances[order] <= distances[order[k - 1]] * (1 + TIE)]
                self.hoods[p] = near[order], distances[order]

    def nearest(self, p: int) -> np.ndarray:
        near, distances = self.hoods[p]
        times = np.minimum(np.append(self.counts[p] - 1, self.counts[near]), self.k)
        return np.repeat(np.append(0.0, distances), times)[: self.k]

    def reach(self, p: int) -> float:
        near, distances = self.hoods[p]
        return np.maximum(distances, [self.hoods[o][1][self.k - 1] for o in near]).mean()

    def knn(self, p: int) -> float:
        return self.nearest(p).mean()

    def kth(self, p: int) -> float:
        return self.nearest(p)[-1]

    def lof(self, p: int) -> float:
        near = self.hoods[p][0]
        ratios = [1.0, *(self.reach(p) / self.reach(o) for o in near)]
        return np.average(ratios, weights=[self.counts[p] - 1, *self.counts[near]])

    def scores(self, method: str, rows: np.ndarray) -> np.ndarray:
        """Of "knn", "kth" or "lof"."""
        self.search(needed := self.places[rows])
        for _ in range(2 if method == "lof" else 0):
            self.search(needed := np.unique(np.concatenate([self.hoods[p][0] for p in needed])))
        return np.array([getattr(self, method)(p) for p in self.places[rows]])

    def verify(self, method: str, scores: np.ndarray) -> float:
        """The largest relative error on the top row and some random ones. One over 1e-6 ends the run."""
        count = 60 // self.k if method == "lof" else 100  # one lof takes up to k^2 searches
        rows = np.append(np.argmax(scores), np.random.default_rng(0).integers(0, len(scores), count))
        if method == "lof":  # a row that is tied with all others would take a search for each
            self.search(self.places[rows])
            rows = rows[[len(self.hoods[p][0]) <= 50 * self.k for p in self.places[rows]]]
        true = self.scores(method, rows)
        errors = np.abs(scores[rows] - true) / np.maximum(true, np.finfo(float).tiny)
        if not (errors.max() <= TOLERANCE and np.isfinite(scores).all()):
            at = np.argmax(errors)
            raise SystemExit(f"wrong {method} score for row {rows[at]}: {scores[rows[at]]}, not {true[at]}")
        return float(errors.max())
