"""What the kernel tells of processes, and what it does to them. Any process may import it."""
