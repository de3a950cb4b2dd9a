"""The run folder. Writing needs only the standard library; reading tables needs NumPy."""
