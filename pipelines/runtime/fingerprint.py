"""Short hashes that stand for everything that a result was made from."""

import hashlib

from pydantic_core import to_json


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(to_json(parts)).hexdigest()[:16]
