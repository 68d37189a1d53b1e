"""Bringing the events of earlier formats up to today's, as they are decoded.

Stored events are never rewritten. A field that was added since has a default, and needs nothing
here.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

Json: TypeAlias = dict[str, Any]

# By the tag that was stored.
_UPGRADES: dict[str, Callable[[Json], Json]] = {
    # Format 1. The word now means a trial that the user threw out.
    "Discarded": lambda event: event | {"event": "CheckpointsDeleted"},
}


def upgraded(event: Any) -> Any:
    """Return a decoded event in today's layout. Anything else comes back as it is."""
    upgrade = _UPGRADES.get(event.get("event", "")) if isinstance(event, dict) else None
    return upgrade(event) if upgrade else event
