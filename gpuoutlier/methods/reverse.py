"""Scores from the reverse neighbours: the rows that have p in their neighbourhood."""

from .. import arrays as ax
from ..arrays import Array
from ..kernels import TIE
from ..search.graph import Graph
from ..search.neighborhoods import Links, Neighborhoods


def odin(graph: Graph) -> Array:
    """1 - in-degree / k (Hautamäki, Kärkkäinen and Fränti 2004). A row's copies point at it too."""
    (degree,) = graph.reverse_sums(lambda links: [ax.full(links.source.shape[0], 1.0, links.source)])
    return 1 - (degree + graph.map(lambda hoods: hoods.copy_weight)) / graph.k


def inflo(graph: Graph) -> Array:
    """R(p) times the mean of 1 / R over the nearest and reverse neighbours (Jin, Tung, Han and Wang 2006).

    As in ELKI, a row scores 1 if it is a neighbour of all its neighbours.
    """
    theirs, ours = graph.reference.k_distance, graph.k_distance
    xp = ax.namespace(ours)

    def beyond_neighborhood(links: Links) -> list[Array]:
        radius = ax.take(ours, links.target)
        counted = ax.floats(links.distance > radius * (1 + TIE))
        return [counted * radius / ax.take(theirs, links.source), counted]

    total, weight = graph.reverse_sums(beyond_neighborhood)

    def factor(hoods: Neighborhoods) -> Array:
        radii, near = hoods.of(theirs), hoods.weight
        one_sided = hoods.sum(ax.floats(hoods.distances > radii * (1 + TIE))) > 0
        ratio = hoods.vote(hoods.k_distance[:, None] / radii, 1.0)
        return xp.where(one_sided, (ratio * near + hoods.own(total)) / (near + hoods.own(weight)), 1.0)

    return graph.map(factor)
