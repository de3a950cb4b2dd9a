"""One module for each request that the collector handles itself. See `dispatcher.py`."""
