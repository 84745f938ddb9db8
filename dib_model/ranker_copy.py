"""A copy g of the logging ranker, learned by the biased part r of the embeddings.

Every row teaches g, clicked or not, so it is far more precise than what the clicks teach. g is a
matrix factorisation, and the sum of three parts: what the ranker thinks of this item for this user,
of the user, and of the item. The served logit is f(z) + w · parts. The clicks set the three weights
w, and never change g. So a ranker's personal matches can be believed while its promotions are not.
"""

import math

import torch
from torch import Tensor, nn

from dib_model.backbones.base import Factors, describes_entity
from dib_model.backbones.mf import Mf
from dib_model.batch import ITEM_ID, PAIR, USER_ID, Batch, Layout, LogTotals
from dib_model.methods.base import cross_entropy
from dib_model.settings import Settings

TERM = "ranker(r)"
SAMPLED_SHARE = 0.25  # the share of rows that get a sampled item for g to tell from the shown one
EXPOSURE_WEIGHT = 2.0  # the weight of that loss, relative to the squared error of the order
WEIGHT_SPREAD = 2.0  # the standard deviation of the normal prior on w
# With more fields than this, each field's strength in g starts smaller and changes more slowly. All
# their embeddings move the same way at once, so g would overshoot and then hardly learn.
FIELDS_AT_FULL_STRENGTH = 30


class RankerCopy(nn.Module):
    standing: Tensor  # [contexts, positions]: the share of a context's rows that lie lower
    has_random_rows: Tensor  # 1 if the log has rows that were shown at random, else 0

    def __init__(self, settings: Settings, layout: Layout) -> None:
        super().__init__()
        self.dim, self.has_order = settings.ranker_dim, layout.has_order
        self.factorisation = Mf(settings, layout, [self.dim])
        # A pair's own fields are not known for a sampled item. Counters repeat what was shown
        # before, so they would explain exposure without saying why.
        self.factorisation.membership *= ~describes_entity(layout, PAIR)
        self.factorisation.membership[:, list(layout.counters)] = 0
        self.strength_scale = min(FIELDS_AT_FULL_STRENGTH / len(layout.entities), 1)
        is_id = describes_entity(layout, USER_ID, ITEM_ID)
        self.factorisation.strength.data[~is_id] *= self.strength_scale
        self.register_buffer("standing", torch.zeros(layout.contexts, layout.positions))
        self.register_buffer("has_random_rows", torch.zeros(()))
        self.mean_vectors = nn.Parameter(torch.zeros(2, self.dim))  # a user's, and an item's
        self.unit_weights = nn.Parameter(torch.zeros(3))
        self.surprise_weight = nn.Parameter(torch.zeros(()))
        self.uniform_shift = nn.Parameter(torch.zeros(()))
        self.order_shift = nn.Parameter(torch.zeros(()))
        self.shown_shift = nn.Parameter(torch.zeros(()))
        self.shown_log_scale = nn.Parameter(torch.zeros(()))

    @torch.no_grad()
    def start_from(self, totals: LogTotals) -> None:
        """Set each position's `standing` from the log's row counts, and note any random rows."""
        counts = torch.Tensor(totals.shown)[:, 1:] + 1e-3
        self.standing[:, 1:] = 1 - (counts.cumsum(1) - counts / 2) / counts.sum(1, keepdim=True)
        self.has_random_rows.fill_(totals.has_random_rows)

    @property
    def weights(self) -> Tensor:
        """The weights w of the personal part, the user's part and the item's part."""
        return WEIGHT_SPREAD * self.unit_weights

    def vectors(self, r: Tensor) -> Tensor:
        """Pool r [rows, fields, dim] into the user's vector and the item's, [rows, 2, dim]."""
        return self.factorisation.vectors([r])[0]

    def parts(self, vectors: Tensor) -> Tensor:
        """Return the personal part, the user's part and the item's part of g, as [rows, 3].

        Centring the vectors keeps any liking that all users share out of the personal part.
        """
        user, item = (vectors - self.mean_vectors.detach()).unbind(1)
        personal = (user * item * self.factorisation.product[0]).sum(1, keepdim=True)
        return torch.cat([personal, (vectors * self.factorisation.bias[0]).sum(2)], 1)

    def forward(self, r: Tensor) -> Tensor:
        """Return w · parts [rows], which is added to the served logit."""
        return self.parts(self.vectors(r)) @ self.weights

    def factors(self, r: Tensor) -> Factors:
        """Return `forward` as `Factors`, for scoring many pairs at once.

        The constant value of `forward` at r = 0 is left out, so that each factor is linear in r.
        """
        vectors, product = self.vectors(r), self.weights[0] * self.factorisation.product[0]
        slopes = self.weights[1:, None] * self.factorisation.bias[0]
        linear = (vectors * (slopes - product * self.mean_vectors.flip(0))).sum((1, 2))
        return Factors(vectors[:, 0] * product, vectors[:, 1], linear, vectors[:, 0, :0])

    def loss(self, vectors: Tensor, g: Tensor, batch: Batch) -> Tensor:
        """Return each row's loss for g, which must tell shown items from sampled ones, and put the
        shown ones in the ranker's order."""
        shown = self.shown_logit(g) - math.log(SAMPLED_SHARE)
        exposure = cross_entropy(shown, 1 - batch.sampled) * (1 - batch.uniform)
        # This term moves nothing but `mean_vectors`.
        centring = (vectors.detach() - self.mean_vectors).square().sum((1, 2)) * (1 - batch.sampled)
        return EXPOSURE_WEIGHT * exposure + self.order_error(g, batch).square() / 2 + centring

    def shown_logit(self, g: Tensor) -> Tensor:
        """Turn g into a logit for the row's item being shown rather than sampled."""
        scale = self.shown_log_scale.exp() if self.has_order else 1
        return scale * g + self.shown_shift

    def order_error(self, g: Tensor, batch: Batch) -> Tensor:
        """Return how much higher the logging ranker put each row than g predicts, or 0 if unknown.

        The target is the row's quantile by the ranker's score, or else by position, as a normal
        score.
        """
        is_ordered = (1 - batch.uniform) * (1 - batch.shuffled)
        by_position = self.standing[batch.context, batch.position] * is_ordered
        standing = torch.where(batch.ranker_score > 0, batch.ranker_score, by_position)
        target = torch.special.ndtri(standing.clamp(1e-3, 1 - 1e-3))
        return (target - g - self.order_shift) * (standing > 0) * (1 - batch.sampled)

    def selection(self, g: Tensor, batch: Batch) -> Tensor:
        """Return the correction to a click's logit for the row's having been chosen for showing.

        It is never served. A ranker that knows more than the log puts an item higher than g expects
        for a reason. Left out, that would count as attention and lower w. Only random rows can tell
        the two apart.
        """
        if self.has_order:
            surprise = self.order_error(g, batch)
        else:
            surprise = (-self.shown_logit(g)).sigmoid() * (1 - batch.uniform)
        weight = self.has_random_rows * self.surprise_weight
        return weight * surprise.detach() + self.uniform_shift * batch.uniform
