"""Every random draw comes from the seed and a purpose, so that no draw can disturb another."""

from hashlib import sha256


def derive_seed(seed: int, *purpose: str | int) -> int:
    """A 32-bit seed (torch's CPU generator ignores higher bits) for one purpose, such as ("order", 3)."""
    return int.from_bytes(sha256(repr((seed, *purpose)).encode()).digest()[:4])
