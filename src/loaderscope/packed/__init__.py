"""Containers whose items lie in shared memory. They live in the job."""
