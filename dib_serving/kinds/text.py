"""A field of free text, such as a title or a query. The model takes its words' mean embedding."""

from typing import Any

import numpy as np

from dib_serving.kinds.base import Kind
from dib_serving.kinds.multi import Multi
from dib_serving.parsing import TextOps, identifier

# Java and Python disagree on what a letter is, so the marks between words are listed.
MARKS = (
    r"[\x00-\x2f\x3a-\x40\x5b-\x60\x7b-\xbf\u2000-\u206f\u3000-\u3003\u3008-\u3011"
    r"\uff01-\uff0f\uff1a-\uff20]+"
)
# Chinese and Japanese have no spaces, so each of their characters counts as a word.
BESIDE_IDEOGRAPH = r"(?<=[\u3040-\u9fff])|(?=[\u3040-\u9fff])"


class Text(Multi):
    order, problem = 4, ""

    def parse(self, ops: TextOps, text: Any, separator: str) -> Any:
        spaced = ops.replace(ops.lower(identifier(ops, text)), f"{MARKS}|{BESIDE_IDEOGRAPH}", " ")
        return ops.each(ops.split(spaced, " "), lambda word: ops.case((ops.length(word) > 0, word)))

    def read(self, value: Any, separator: str) -> list[str] | None:
        """Take text, or its words as the feature tables hold them."""
        if isinstance(value, str | bytes) or not np.iterable(value):
            return Kind.read(self, value, separator)
        return list(value)


KIND = Text()
