"""A file for each family of causes. A rule takes the evidence and yields verdicts, probes and drivers."""
