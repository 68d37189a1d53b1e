"""Shortening long texts so that they still differ."""

import re
from collections import defaultdict
from collections.abc import Iterable


def told_apart(texts: Iterable[str], most: int) -> dict[str, str]:
    """Return a label for each text, with up to `most` of its characters and … for the others.

    It keeps the words at which the text parts from the rest.
    """
    labels = {text: text for text in texts}
    if any(len(text) > most for text in labels):
        for text, places in _partings(list(labels)).items():
            labels[text] = _around(text, places or [0], most) if len(text) > most else text
    return labels


def _partings(texts: list[str]) -> dict[str, list[int]]:
    """Return, for each text, the places at which it first differs from each of the others."""
    places: dict[str, list[int]] = {text: [] for text in texts}
    pending = [texts]
    while pending:
        if len(alike := pending.pop()) > 1:
            first, last, parts = min(alike), max(alike), defaultdict(list)
            place = next((at for at, char in enumerate(first) if char != last[at]), len(first))
            for text in alike:
                places[text].append(min(place, len(text) - 1))
                parts[text[place : place + 1]].append(text)
            pending += parts.values()
    return places


def _around(text: str, places: list[int], most: int) -> str:
    distances: dict[int, float] = {}
    for place in places:
        first = max(place - most, 0)
        word = first + len(re.sub(r"[^\W_]*\Z", "", text[first:place]))
        for at in range(first, min(place + most, len(text))):
            # The start of its word comes first, then what follows, and then what went before.
            away = at - place if at >= place else (place - at) / 2 + most * (at < word)
            distances[at] = min(away, distances.get(at, away))
    kept = sorted(sorted(distances, key=distances.__getitem__)[:most])
    while len(kept) > 1 and kept[0] and distances[kept[0]] > most and text[kept[0] - 1].isalnum():
        del kept[0]  # The end of a word that is only there for context.
    pairs = zip([-1, *kept], kept, strict=False)
    label = "".join("…" * (at > before + 1) + text[at] for before, at in pairs)
    return label + "…" * (kept[-1] < len(text) - 1)
