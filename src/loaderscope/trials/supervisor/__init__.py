"""In the process that conducts a trial, on the job's node."""
