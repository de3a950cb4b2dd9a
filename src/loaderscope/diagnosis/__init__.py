"""From what was measured to findings. The rules are pure functions that need only the standard library."""
