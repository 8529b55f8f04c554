"""The exact neighbour search, written once for every engine.

1. **Distinct rows** (``dataset``). Identical rows are searched once and carry a count.
2. **Partition** (an engine's index). The distinct rows are ordered into blocks with bounds.
3. **Bound and filter** (an engine's search). Each query gets a limit from the rows near its home, and
   the blocks within that limit are scanned in low precision. What survives is a shortlist, and a
   *floor*: a proven lower bound on the distance to every row that was left out.
4. **Re-rank** (the same). The shortlist is measured in float64 by direct differences.
5. **Prove** (``exact``). A query is done once its floor clears its k-th distance and the ties of it.
   The others go round again, with a wider shortlist or more precision.

``neighborhoods`` and ``graph`` hand the result to the methods, with ties and copies out of sight.
``listing`` writes it out row by row for users, and ``cdod`` finds the top n without most of it.
"""
