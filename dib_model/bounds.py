"""Bounds on the value of a setting."""

from dataclasses import field
from typing import Any


def bounded(default: Any, **bounds: float) -> Any:
    """Return a dataclass field whose bounds pydantic enforces when it reads a config."""
    return field(default=default, metadata=bounds)
