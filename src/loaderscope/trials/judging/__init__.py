"""From what the passes measured to verdicts. It starts nothing and reads no file."""
