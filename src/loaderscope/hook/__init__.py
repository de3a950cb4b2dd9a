"""The part that runs inside the job. Standard library only, and never in the job's way."""

import os

SITE_FOLDER = os.path.join(os.path.dirname(__file__), "site")
"""On PYTHONPATH, this folder arms the hook in every Python process."""
