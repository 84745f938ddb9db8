"""Cross entropy on the logged rows, with the model's terms for attention and conformity."""

from collections.abc import Sequence

from torch import Tensor

from dib_model.batch import Batch
from dib_model.methods.base import Method, Outputs, cross_entropy


class Pointwise(Method):
    def terms(self, outputs: Outputs, batch: Batch) -> Sequence[Tensor]:
        return [cross_entropy(outputs.logits[0], batch.label)]


METHOD = Pointwise
