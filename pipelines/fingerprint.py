"""Short names for "everything that this was made from"."""

import hashlib
from datetime import date
from typing import NamedTuple

from pydantic_core import to_json


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(to_json(parts)).hexdigest()[:16]


class ModelKey(NamedTuple):
    """The same data and settings give the same key."""

    day: date
    fingerprint: str

    @property
    def model_id(self) -> str:
        return f"{self.day:%Y%m%d}-{self.fingerprint}"

    @staticmethod
    def of(model_id: str) -> ModelKey:
        day, _, rest = model_id.partition("-")
        return ModelKey(date.fromisoformat(day), rest)


class Slot(NamedTuple):
    """A training, whatever rows it reads. Late rows give a new model in the same slot."""

    day: date
    settings: str
