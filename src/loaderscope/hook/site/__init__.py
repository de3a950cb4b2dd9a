"""On PYTHONPATH while a job is watched."""
