"""Inverse propensity scoring (Schnabel et al., 2016): a row counts as 1 / P rows."""

from collections.abc import Sequence

from torch import Tensor

from dib_model.batch import Batch
from dib_model.methods.base import Method, Outputs, cross_entropy


class Ips(Method):
    def terms(self, outputs: Outputs, batch: Batch) -> Sequence[Tensor]:
        return [cross_entropy(outputs.logits[0], batch.label) / batch.propensity]


METHOD = Ips
