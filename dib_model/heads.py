"""A head for each outcome besides the click, such as a purchase or its revenue.

A head predicts its outcome given the one that it comes after. The product down that chain is
fitted to every impression, as in ESMM (Ma et al., 2018):

    E[outcome so far] = P(click as shown) · P(purchase | click) · E[amount | purchase] · maturity

Each link is also fitted to the rows that had the outcome before it, which is less noisy.
An outcome that comes after no other starts from the chance of a look. Scores leave out how the row
was shown, so each is the outcome's expected value if the item is looked at.

A head's logit is a multiple of the backbone's, plus a matrix factorisation of z and of a further
block of each embedding, in which each head starts with a few dimensions of its own.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, pad

from dib_model.backbones.base import describes_entity
from dib_model.batch import CLICK, ITEM, ITEM_ID, USER_ID, Batch, Layout, OutcomeTotals

HEAD_DIM = 4
PRODUCT, BIAS = 2.0, 2.0  # the weights with which a head starts to read its own dimensions
ID_STRENGTH, SIDE_STRENGTH = 0.7, 0.4  # likewise of an id, and of all other fields together
GIVEN_SHARE = 0.5  # of a head's loss, which comes from the rows that had the outcome before it
MAX_LOG_AMOUNT = 12.0  # in the outcome's units
PRIOR_EVENTS = 20  # calibration counts this many imagined events in favour of no change


class Heads(nn.Module):
    membership: Tensor  # [2, fields]: which fields make up the user's vector, and which the item's
    is_amount: Tensor  # [heads], and likewise below
    before: Tensor  # the number of the head that each comes after. The click counts as the last
    given_share: Tensor
    base_logit: Tensor
    unit: Tensor  # amounts are learned in these units, in which their noise is that of a count
    calibration: Tensor  # the factor by which predictions are corrected

    def __init__(self, layout: Layout, z_dim: int) -> None:
        super().__init__()
        self.heads, count = layout.heads, len(layout.heads)
        self.dim = HEAD_DIM * count
        is_item = describes_entity(layout, ITEM_ID, ITEM)
        membership = torch.stack([~is_item, is_item]).float()
        self.register_buffer("membership", membership, persistent=False)
        numbers: dict[str | None, int] = {head.name: n for n, head in enumerate(self.heads)}
        constants: dict[str, list] = {
            "is_amount": [head.is_amount for head in self.heads],
            "before": [numbers.get(head.after, count) for head in self.heads],
            "given_share": [GIVEN_SHARE if head.after else 0.0 for head in self.heads],
        }
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)
        self.register_buffer("base_logit", torch.zeros(count))
        self.register_buffer("unit", torch.ones(count))
        self.register_buffer("calibration", torch.ones(count))
        is_id = describes_entity(layout, USER_ID, ITEM_ID)
        side_strength = SIDE_STRENGTH / len(is_id) ** 0.5
        self.strength = nn.Parameter(torch.where(is_id, ID_STRENGTH, side_strength))
        own_dims = pad(torch.eye(count).repeat_interleave(HEAD_DIM, 0), (0, 0, z_dim, 0))
        self.product = nn.Parameter(PRODUCT * own_dims)  # [dims, heads]
        self.bias = nn.Parameter(BIAS * own_dims.repeat(2, 1, 1))  # the user's, and the item's
        self.shift = nn.Parameter(torch.zeros(count))
        self.click_weight = nn.Parameter(torch.zeros(count))

    @torch.no_grad()
    def start_from(self, totals: Sequence[OutcomeTotals], looks: float, clicks: float) -> None:
        """Start each head at its outcome's mean, given the mean `looks` and `clicks` of a row."""
        means: dict[str | None, float] = {None: looks, CLICK: clicks}
        for n, (head, (mean, unit)) in enumerate(zip(self.heads, totals, strict=True)):
            means[head.name], self.unit[n] = mean, unit
            ratio = torch.tensor(mean / unit / means[head.after])
            self.base_logit[n] = ratio.log() if head.is_amount else ratio.clamp(max=0.95).logit()

    def vectors(self, z: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
        """Pool two blocks [rows, fields, dim] into the user's vector and the item's."""
        user, item = ((self.membership * self.strength) @ torch.cat([z, own], 2)).unbind(1)
        return user.to(self.shift), item.to(self.shift)

    def logits(self, user: Tensor, item: Tensor, relevance: Tensor) -> Tensor:
        """Return the logits [rows, heads]. `relevance` is the click's, less its base logit."""
        logits = (user * item) @ self.product + user @ self.bias[0] + item @ self.bias[1]
        return self._with_base(logits, relevance)

    def paired_logits(self, users: Tensor, items: Tensor, relevance: Tensor) -> Tensor:
        """Return `logits` [users, options, heads] for `items` of [users or 1, options, dims]."""
        slopes = users[:, :, None] * self.product + self.bias[1]
        logits = torch.einsum("uod,udh->uoh", items, slopes) + (users @ self.bias[0])[:, None]
        return self._with_base(logits, relevance)

    def log_expected(self, logits: Tensor, log_look: Tensor, log_click: Tensor) -> Tensor:
        """Multiply the heads down their chains. The result is in logarithms, and in `unit`s."""
        given = self._log_given(logits)
        chains: dict[str | None, Tensor] = {None: log_look, CLICK: log_click}
        for n, head in enumerate(self.heads):
            chains[head.name] = chains[head.after] + given[..., n]
        return torch.stack([chains[head.name] for head in self.heads], -1)

    def losses(self, logits: Tensor, log_look: Tensor, log_click: Tensor, batch: Batch) -> Tensor:
        """Return each row's losses [rows, heads]: a blend of the loss of the chain's product on
        every row, and of the head's own loss on the rows where the outcome before it happened."""
        log_maturity = batch.maturity.clamp(min=1e-9).log()
        entire = self._loss(self.log_expected(logits, log_look, log_click) + log_maturity, batch)
        happened = torch.cat([batch.outcomes, batch.label[:, None]], 1)[:, self.before]
        log_wait = (log_maturity - pad(log_maturity, (0, 1))[:, self.before]).clamp(max=0)
        given = happened * self._loss(self._log_given(logits) + log_wait, batch)
        return torch.lerp(entire, given, self.given_share.to(entire)) * (batch.maturity > 0)

    def expected(self, logits: Tensor, log_look: Tensor, log_click: Tensor) -> Tensor:
        """Return the calibrated expected values [..., heads], in the outcomes' own units."""
        values = self.log_expected(logits, log_look, log_click).exp() * self.unit * self.calibration
        return torch.where(self.is_amount, values, values.clamp(max=1))

    def scores(self, logits: Tensor, click_logit: Tensor) -> Tensor:
        """Return the expected values [..., heads] if the item is looked at."""
        return self.expected(logits, torch.zeros_like(click_logit), logsigmoid(click_logit))

    def calibrate(self, observed: Tensor, expected: Tensor) -> None:
        """Correct the heads by how far the sums of their `expected` values were out."""
        prior = PRIOR_EVENTS * self.unit
        self.calibration *= ((observed + prior) / (expected + prior)).to(self.unit)

    def _log_given(self, logits: Tensor) -> Tensor:
        """Return the logarithm of each head's expected value, given the outcome before it."""
        return torch.where(self.is_amount, logits.clamp(max=MAX_LOG_AMOUNT), logsigmoid(logits))

    def _loss(self, log_mean: Tensor, batch: Batch) -> Tensor:
        """Return the cross entropy, or for an amount Poisson's loss, whose minimum is at the mean
        whatever the amounts' distribution."""
        value = batch.outcomes / self.unit
        log_none = (-log_mean.clamp(max=-1e-6).expm1()).log()
        return (
            torch.where(self.is_amount, log_mean.exp(), (value - 1) * log_none) - value * log_mean
        )

    def _with_base(self, logits: Tensor, relevance: Tensor) -> Tensor:
        # No head may bend the click's logit to its own use.
        borrowed = relevance.detach()[..., None] * self.click_weight
        return logits + borrowed + (self.base_logit + self.shift)
