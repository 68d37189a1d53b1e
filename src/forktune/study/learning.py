"""`Study(learn_from=)`: copying what earlier studies showed into a study's own log."""

from collections.abc import Iterable, Sequence

from forktune.core import standings
from forktune.core.errors import InvalidArgumentError
from forktune.core.events import Source
from forktune.core.requests import Learn
from forktune.core.view import StudyView
from forktune.driver.driver import Driver

# Of each source: its best trials, and others spread evenly over the rest of its ranking.
_BEST, _OTHERS = 16, 64
_MOST_PARAMETERS = 64


def summaries(drivers: Iterable[Driver]) -> list[Source]:
    sources = []
    for driver in drivers:
        with driver.reading() as view:
            sources.append(_summary(view))
    return sources


def learn(driver: Driver, sources: Sequence[Source]) -> None:
    """Store the sources that are new. One that is stored stays as it was then."""
    with driver.reading() as view:
        if any(source.uid == view.settings.uid for source in sources):
            raise InvalidArgumentError(f"Study {view.name!r} cannot learn from itself.")
        known = {source.uid for source in view.sources}
    if new := tuple(source for source in sources if source.uid not in known):
        driver.submit(Learn(new))


def _summary(view: StudyView) -> Source:
    # A fork's last values say little about what to start with.
    ranked = [t for t in standings.ordered(view) if t.parent is None and t.params]
    if not ranked:
        raise InvalidArgumentError(
            f"learn_from: study {view.name!r} has no results to learn from. Leave it out."
        )
    if len(view.directions) > 1:
        front = set(view.leaders)
        ranked.sort(key=lambda trial: trial.number not in front)
    rest = len(ranked) - _BEST
    spread = (_BEST + place * rest // _OTHERS for place in range(_OTHERS if rest > 0 else 0))
    places = sorted({*range(min(_BEST, len(ranked))), *spread})
    return Source(
        view.name,
        view.settings.uid,
        tuple(dict(list(ranked[place].params.items())[:_MOST_PARAMETERS]) for place in places),
        tuple(round((place + 0.5) / len(ranked), 6) for place in places),
    )
