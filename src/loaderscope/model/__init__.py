"""Records, messages and results as types, with the errors and the words. Any process may import it."""
