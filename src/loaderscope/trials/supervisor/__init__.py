"""In the process that supervises a trial, on the job's node."""
