"""Optional dependencies, and what to say when one is missing."""

from collections.abc import Iterator
from contextlib import contextmanager

from forktune.core.errors import MissingExtraError


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wrap the imports of an extra. `purpose` starts a sentence: "The dashboard"."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{purpose} needs {error.name}, which is not installed. In forktune's folder, run: "
            f"pip install '.[{extra}]'"
        ) from error
