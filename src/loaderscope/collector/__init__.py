"""One process per node that watches a job from outside and writes its run folder. No torch, NumPy or pandas."""
