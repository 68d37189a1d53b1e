"""Saving a training loop's objects, and restoring their progress while keeping their settings.

A framework is imported only once one of its objects is met.
"""

from forktune.attaching.files import export

__all__ = ["export"]
