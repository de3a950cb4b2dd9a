"""Looking inside a live process: memray captures with their summaries and pages, stacks, and where the time goes."""
