"""One walker over the user's objects, for probes and fixes alike.

Standard library only. Nothing here runs the user's code: no `__getitem__`, `__len__`, property or iterator.
"""
