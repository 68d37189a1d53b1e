"""Checkpoint folders: writing, checking, moving and deleting what trials save."""
