"""The constants and helpers that keep the names of the library atune. Add none."""

import zlib
from collections.abc import Sequence

from forktune.core.errors import InvalidArgumentError
from forktune.core.ranking import Direction
from forktune.numerics.signed_rank import wilcoxon_signed_rank, worse_by

DEFAULT_ALPHA = 0.05
DEFAULT_BOTTOM_FRACTION = 0.2
DEFAULT_FREEZE_FACTOR = 2
DEFAULT_KAPPA = 1.0
DEFAULT_MIN_PAIRS = 6
DEFAULT_MIN_POINTS = 4
DEFAULT_PERTURB_DOWN = 0.8
DEFAULT_PERTURB_UP = 1.2
DEFAULT_REDUCTION_FACTOR = 3
DEFAULT_TOP_FRACTION = 0.2
FREEZE_THAW_BLOB_KIND = "freeze-thaw"
FREEZE_THAW_BLOB_VERSION = 1
# As alpha nears 0 a power law becomes a logarithm, and its asymptote could be anywhere.
MIN_ALPHA = 0.1
MIN_REDUCTION_FACTOR = 2
# The improvement still to come may be at most this many times the improvement so far.
REMAINING_FACTOR = 3.0


def crc32_ieee(data: bytes) -> int:
    """Return the CRC-32 of IEEE 802.3, with the reflected polynomial 0xEDB88320."""
    return zlib.crc32(data)


def wilcoxon_worse(
    candidate: Sequence[float],
    incumbent: Sequence[float],
    alpha: float = DEFAULT_ALPHA,
    min_pairs: int = DEFAULT_MIN_PAIRS,
    direction: Direction = "minimize",
) -> bool:
    """Whether `candidate` is worse, with p ≤ `alpha` on at least `min_pairs` pairs that differ."""
    if len(candidate) != len(incumbent):
        raise InvalidArgumentError(
            f"The values must be paired, but there are {len(candidate)} and {len(incumbent)}."
        )
    pairs = zip(candidate, incumbent, strict=True)
    report = wilcoxon_signed_rank(worse_by(one, other, direction) for one, other in pairs)
    return report.pairs >= min_pairs and report.p_value <= alpha
