"""Randomness that depends on nothing but the study's seed and the purpose of the draw."""

import hashlib
from random import Random


def derive_seed(seed: int, *purpose: int | str) -> int:
    digest = hashlib.blake2b(ascii((seed, *purpose)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "big")


def derive_rng(seed: int, *purpose: int | str) -> Random:
    return Random(derive_seed(seed, *purpose))


def replicate_seed(seed: int, replicate: int) -> int:
    """Under 2**31, which every framework accepts."""
    return derive_seed(seed, "replicate", replicate) % 2**31
