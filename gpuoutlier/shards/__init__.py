"""Jobs that are too large for one piece of memory, in one process or on a Dask cluster.

A job is cut into tasks, each a pure function that fits in ``memory``. A *pool* runs them: one after
another with a temporary folder for what they leave (``pool``), or on workers (``cluster``). Nothing
else knows which, and no task holds an algorithm of its own.

1. **Chunks** (``chunks``). Runs of the caller's rows are checked, scaled and thinned of copies.
2. **Shards** (``regions``, ``layout``). The reference is split by value, so that copies meet and near
   rows mostly do. Each shard is an ordinary ``Dataset`` inside a box. A reference that fits is a
   single shard, which every worker gets.
3. **Batches** (``search``, ``nearest``). Some queries are searched in their home shard, which bounds
   their k-distance. Each then asks only the shards whose box is within that bound, and the answers are
   merged. Queries travel and shards stay, so a wild row that reaches every shard costs one row in each.
4. **Scores** (``hoods``, ``graph``, ``best``). A method runs unchanged on a batch. What it wants to know
   of the neighbours, such as their k-distance, is computed at their own shards and looked up by name.
"""
