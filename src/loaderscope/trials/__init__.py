"""Trials: running the user's own loader with and without fixes, apart from the job.

A supervisor, which never imports torch, runs a trial and writes its folder. Every route ends in a snapshot: a fork
of the process that holds the loader. The snapshot forks once more for each pass over the loader.
"""
