"""In the sandbox: the fork of the job, or the replay, that holds the loader."""
