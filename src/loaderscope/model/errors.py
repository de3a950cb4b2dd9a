"""Errors meant for the user. Each message is one line that names the cause and the remedy."""


class LoaderscopeError(Exception):
    """Something that loaderscope was asked to do cannot be done."""


class UsageError(LoaderscopeError):
    """The request itself is wrong, such as an unknown fix. The command line exits with 2."""
