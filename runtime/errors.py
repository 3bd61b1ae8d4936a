"""Failures that a user can mend. Each message is one line: the cause, then the remedy."""


class EdgecapError(Exception):
    """The base of every failure that commands report without a traceback."""


class ImageError(EdgecapError):
    """One image could not be read; the others in its job are unaffected."""


class ModelError(EdgecapError):
    """The model gave no caption for an image that was read without fault."""


class BundleError(EdgecapError):
    """A bundle is missing, damaged or too new."""


class BackendError(EdgecapError):
    """A backend cannot work on this machine."""
