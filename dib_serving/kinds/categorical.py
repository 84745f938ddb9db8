"""A field whose values are names, such as ids."""

from typing import Any

from dib_serving.kinds.base import Kind
from dib_serving.parsing import TextOps, identifier


class Categorical(Kind):
    order = 0

    def parse(self, ops: TextOps, text: Any, separator: str) -> Any:
        return identifier(ops, text)


KIND = Categorical()
