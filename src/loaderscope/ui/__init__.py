"""The Panel page, its server, and its display in notebooks."""
