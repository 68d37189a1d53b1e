"""`Study`, and the work behind its methods, one operation a file."""

from forktune.study.reader import driver_of
from forktune.study.study import DEFAULT_STORAGE, Study, delete, load, rename

__all__ = ["DEFAULT_STORAGE", "Study", "delete", "driver_of", "load", "rename"]
