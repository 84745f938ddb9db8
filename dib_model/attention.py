"""How people look at a page, kept apart from how much they like what is on it.

    P(click) = θ(context, position) · stay^[a click above] · (φ(position) + (1 - φ) · σ(logit))

θ is the examination, `stay` the share of people who read on after a click, and φ the trust: the
chance of a click on whatever is there. A term added to the logit instead could not say that even a
loved item is rarely seen low down, and would leave that for the embeddings to explain.

Every parameter has a unit normal prior, and is multiplied by the spread that it should have. So a
rare position stays near a smooth curve, and a rare context near the curve of all contexts.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, pad

from dib_model.batch import POPULARITY_FLOOR, Batch, Layout

# The spreads of the priors, in the logarithm of θ or the logit of φ.
TREND, POSITION, CONTEXT_TREND, CONTEXT_POSITION, TRUST, STAY = 1.0, 0.2, 0.7, 0.1, 2.0, 3.0
TOP_EXAMINATION = 3.0  # the logit at which θ of the best place starts
STARTING_TRUST = 0.05  # as a share of the click rate among examined rows
NEVER = -50.0  # a logit


class Attention(nn.Module):
    """Learns the chance that a position is examined, and how often it is clicked on trust alone."""

    shapes: Tensor  # [4, positions]: the smooth curves that a trend is made of
    after_click: Tensor  # [contexts, positions]: the share of rows that had a click above them
    usual_trust: Tensor  # the logit of φ, before the clicks have moved it

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.register_buffer("shapes", smooth_shapes(layout.positions), persistent=False)
        self.register_buffer("after_click", torch.zeros(layout.contexts, layout.positions))
        self.register_buffer("usual_trust", torch.tensor(NEVER))
        self.top = nn.Parameter(torch.zeros(()))
        self.trend = nn.Parameter(torch.zeros(len(self.shapes)))
        self.by_position = nn.Parameter(torch.zeros(layout.positions))
        self.context_trend = nn.Parameter(torch.zeros(layout.contexts, len(self.shapes)))
        self.by_context = nn.Parameter(torch.zeros(layout.contexts, layout.positions))
        self.trust_trend = nn.Parameter(torch.zeros(len(self.shapes)))
        self.trust_by_position = nn.Parameter(torch.zeros(layout.positions))
        self.stay = nn.Parameter(torch.zeros(()))
        self.stay_by_context = nn.Parameter(torch.zeros(layout.contexts))

    @torch.no_grad()
    def start_from(self, examination: Tensor, shown: Tensor, after_click: Tensor) -> None:
        """Initialise θ to the smooth curve nearest to `examination`, which is by position code.

        `shown` counts the rows, and `after_click` those that had a click above them. Both are
        [contexts, positions].
        """
        weighted = self.shapes * shown.sum(0)
        ridge = torch.eye(len(self.shapes))
        fit = torch.linalg.solve(weighted @ self.shapes.T + ridge, weighted @ examination.log())
        self.trend.copy_(fit / TREND)
        self.after_click.copy_(after_click / shown.clamp(min=1))

    @torch.no_grad()
    def set_examination(self, logits: Tensor) -> None:
        """Set θ to the sigmoid of `logits`, which are by position code, as format 4 stored them."""
        self.by_position.copy_(logsigmoid(logits) / POSITION)
        self.top.copy_(logits.max() - TOP_EXAMINATION)

    def log_examination(self) -> Tensor:
        """Return log θ, the log of the chance of examination, as [contexts, positions]."""
        shared = TREND * self.trend @ self.shapes + POSITION * self.by_position
        deviation = (
            CONTEXT_TREND * self.context_trend @ self.shapes + CONTEXT_POSITION * self.by_context
        )
        curves = shared + pad(deviation[1:], (0, 0, 1, 0))  # context 0 does not deviate
        return curves - curves.amax() + logsigmoid(TOP_EXAMINATION + self.top)

    def trust_logit(self) -> Tensor:
        """Return the logit of the trust φ, as [positions]."""
        return self.usual_trust + TRUST * self.trust_trend @ self.shapes + self.trust_by_position

    def leaving(self) -> Tensor:
        """Return 1 - stay, the chance that someone stops reading after a click, as [contexts]."""
        return (STAY * (self.stay - 1) + self.stay_by_context).sigmoid()

    def expected_after_click(self, batch: Batch) -> Tensor:
        """Return the share of rows in each row's context and position that had a click above them.

        It replaces `batch.after_click` wherever the clicks on a row's page are not known.
        """
        return self.after_click[batch.context, batch.position]

    def log_examined(self, batch: Batch) -> Tensor:
        """Return the logarithm of the chance that each row was looked at."""
        has_left = batch.after_click * self.leaving()[batch.context]
        return self.log_examination()[batch.context, batch.position] + (-has_left).log1p()

    def with_trust(self, logit: Tensor, batch: Batch) -> Tensor:
        """Return the logit of φ + (1 - φ) · σ(logit), which adds the clicks made on trust alone."""
        trust = self.trust_logit()[batch.position]
        return torch.logaddexp(logsigmoid(trust), logit) - logsigmoid(-trust)


def smooth_shapes(positions: int) -> Tensor:
    """Return the four basis curves of a trend over the position codes, as [4, positions].

    They are a constant, the logarithm of the position (a power law in θ), a straight line, and an
    indicator of the unknown position.
    """
    depth = torch.arange(positions).clamp(min=1) - 1.0
    falls = depth.log1p(), depth / max(positions - 2, 1)
    return torch.stack([torch.ones(positions), *falls, (torch.arange(positions) == 0).float()])


def log_popularity(popularity: Tensor) -> Tensor:
    """Return log m, the smoothed logarithm of popularity, which is at most zero.

    With conformity γ, the chance of a look is multiplied by m^γ.
    """
    return ((popularity + POPULARITY_FLOOR) / (1 + POPULARITY_FLOOR)).log().clamp(max=0)


def logit_of_product(logit: Tensor, log_chance: Tensor) -> Tensor:
    """Return the logit of chance · σ(logit), given the logarithm of the chance."""
    return log_chance - torch.logaddexp((-log_chance.expm1()).log(), -logit)
