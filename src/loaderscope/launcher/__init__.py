"""Starting a recording beside a job: for `run`, `attach` and `watch()`."""
