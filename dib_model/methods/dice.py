"""DICE (Zheng et al., 2021): a click is interest plus conformity, each with its own embeddings.

BPR(click) + α (BPR(interest) + BPR(conformity)) - β distance

Conformity must rank the more popular item higher. Where that is the sampled one, only interest can
explain the click.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from dib_model.batch import Batch
from dib_model.methods.base import Outputs, logged_and_sampled
from dib_model.methods.bpr import Bpr, ranking_loss

INTEREST, CONFORMITY = 0, 1
FAR_ENOUGH = 0.1  # the mean squared distance at which the embeddings are pushed apart no further


class Dice(Bpr):
    passes = ((INTEREST, CONFORMITY), (INTEREST,), (CONFORMITY,))
    searched = (("auxiliary_weight", 0.01, 1), ("penalty_weight", 0.001, 1))

    @property
    def blocks(self) -> Sequence[int]:
        return [self.settings.dim // 2] * 2

    @property
    def weights(self) -> dict[str, float]:
        alpha, beta = self.settings.auxiliary_weight, self.settings.penalty_weight
        return super().weights | {"interest": alpha, "conformity": alpha, "distance": -beta}

    def terms(self, outputs: Outputs, batch: Batch) -> Sequence[Tensor]:
        """Return for each pair BPR's two terms, then the interest, conformity and distance
        terms."""
        _, interest, conformity = outputs.logits
        clicked, sampled = logged_and_sampled(batch.own_popularity)
        beat_popularity = sampled > clicked
        distance = (outputs.blocks[INTEREST] - outputs.blocks[CONFORMITY]).square().mean(2)
        return (
            *super().terms(outputs, batch),
            ranking_loss(interest) * beat_popularity,
            torch.where(beat_popularity, ranking_loss(-conformity), ranking_loss(conformity)),
            torch.add(*logged_and_sampled(distance.clamp(max=FAR_ENOUGH).mean(1))) / 2,
        )


METHOD = Dice
