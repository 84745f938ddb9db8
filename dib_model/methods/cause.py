"""CausE (Bonner and Vasile, 2018): uniform rows train embeddings t, ranked rows train embeddings c,
and ‖t - c‖² ties the two. t is served. The blocks hold t and c - t."""

from collections.abc import Sequence

from torch import Tensor

from dib_model.batch import Batch
from dib_model.methods.base import Method, Outputs, cross_entropy


class Cause(Method):
    searched = (("penalty_weight", 0.001, 10),)

    @property
    def blocks(self) -> Sequence[int]:
        return [self.settings.dim] * 2

    @property
    def weights(self) -> dict[str, float]:
        return {"H(y|z)": 1.0, "‖t-c‖²": self.settings.penalty_weight}

    def as_trained(self, blocks: Sequence[Tensor], batch: Batch) -> Sequence[Tensor]:
        """Give the backbone t for uniform rows, and c for the rows that the ranker chose."""
        t, difference = blocks
        return t + difference * (1 - batch.uniform)[:, None, None], difference

    def terms(self, outputs: Outputs, batch: Batch) -> Sequence[Tensor]:
        """Return each row's cross entropy and its ‖t - c‖²."""
        return cross_entropy(outputs.logits[0], batch.label), outputs.blocks[1].square().sum((1, 2))


METHOD = Cause
