"""Short hashes that stand for everything that a result was made from."""

import hashlib

from pydantic_core import to_json


def fingerprint(*parts: object) -> str:
    """Return 16 hex digits of the SHA-256 hash of the parts as JSON. Their order matters."""
    return hashlib.sha256(to_json(parts)).hexdigest()[:16]
