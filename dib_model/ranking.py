"""Turns scores into each user's list, with the popularity adjustment and the re-rankers."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dib_model.settings import Policy

SHORTLIST = 100  # xQuAD chooses among this many, or five times the list's length
HEAD_SHARE = 0.8  # the share of all clicks that goes to the items of xQuAD's short head
COMPENSATION_BETA = 0.5


class Options(NamedTuple):
    """The candidate items of each user. Each tensor is [users, options], or broadcasts to that."""

    score: Tensor  # what the list is to have most of
    allowed: Tensor  # whether the item may be recommended to the user
    forecast: Tensor  # the item's popularity m̃
    clicks: Tensor  # the item's clicks in the window
    is_head: Tensor  # whether the item is in the short head
    head_taste: Tensor  # the share of the user's clicks that went to the short head


def short_head(clicks: Tensor) -> Tensor:
    """Return a mask of the most clicked items, which together have `HEAD_SHARE` of the clicks."""
    descending = clicks.double().sort(descending=True).values
    threshold = descending[(descending.cumsum(0) < HEAD_SHARE * descending.sum()).sum()]
    return clicks >= threshold


def adjusted(score: Tensor, forecast: Tensor, weight: float) -> Tensor:
    """Return score · m̃^γ, PDA's intervention, with m̃ the `forecast` popularity and γ the
    `weight`."""
    return score * forecast**weight


def considered(policy: Policy, k: int) -> int:
    """Return how many of the best options a list of `k` is chosen from."""
    return max(SHORTLIST, 5 * k) if policy.reranker == "xquad" else k


def top(value: Tensor, count: int) -> Tensor:
    """Return the indices of each row's greatest values, best first. Ties go to the earlier."""
    bits = value.float().view(torch.int32)
    bits = (bits >> 31).bitwise_and_(2**31 - 1).bitwise_xor_(bits)  # now they sort as floats do
    order = bits.long().mul_(2**32).sub_(torch.arange(value.shape[1]))
    return order.topk(min(count, value.shape[1])).indices


def best(options: Options, policy: Policy, k: int) -> Tensor:
    """Choose each user's top `k` options, after the popularity adjustment and any re-ranker.

    Return their indices [users, k or fewer], best first. Options that are not allowed come last.
    """
    value = score = adjusted(options.score, options.forecast, policy.popularity_weight or 0)
    if policy.reranker == "compensation":
        value = compensated(score, options, policy.reranker_weight)
    value = value.masked_fill(~options.allowed, -torch.inf)
    chosen = top(value, considered(policy, k))
    if policy.reranker == "xquad":
        is_head = options.is_head.expand_as(score).gather(1, chosen)
        order = xquad(
            value.gather(1, chosen), is_head, options.head_taste, policy.reranker_weight, k
        )
        chosen = chosen.gather(1, order)
    return chosen


def within_caps(allowed: Tensor, groups: Tensor, caps: Sequence[int], k: int) -> Tensor:
    """Go down each ranking, and pass over an item if one of its groups has reached its cap.

    `allowed` is [users, options], best first, and `groups` is [users, options, caps]. Return a mask
    of the options that are taken, which are at most `k` for each user.
    """
    is_open, is_taken = allowed.clone(), torch.zeros_like(allowed)
    room, users = torch.tensor(caps).expand_as(groups).clone(), torch.arange(len(allowed))
    for _ in range(min(k, allowed.shape[1])):
        is_found, pick = is_open.max(1)
        is_taken[users, pick] |= is_found
        room -= (groups == groups[users, pick][:, None]).long()
        is_open &= ~is_taken & (room > 0).all(2)
    return is_taken


def compensated(score: Tensor, options: Options, weight: float) -> Tensor:
    """Add a bonus for rarely clicked items to the scores: popularity compensation (Zhu et al.,
    2021).

    For each user, return R + α C ‖R‖ / ‖C‖, with R the scores, α the `weight`, and C = (β R + 1 -
    β) / clicks.
    """
    bonus = (COMPENSATION_BETA * score + 1 - COMPENSATION_BETA) / options.clicks.clamp(min=1)
    score_norm, bonus_norm = (
        (t * options.allowed).norm(dim=1, keepdim=True) for t in (score, bonus)
    )
    return score + weight * bonus * score_norm / bonus_norm


def xquad(score: Tensor, is_head: Tensor, head_taste: Tensor, weight: float, k: int) -> Tensor:
    """Re-rank with smooth xQuAD (Abdollahpouri et al., 2019), and return the indices of `k` picks.

    `score` must be sorted, best first. With c an item's class, head or tail, and λ the `weight`,
    each pick maximises (1-λ) score + λ P(c|user) (1 - c's share of the list), with scores scaled to
    [0, 1].
    """
    allowed = score.isfinite()
    lowest = score.masked_fill(~allowed, torch.inf).amin(1, keepdim=True)
    value = (1 - weight) * ((score - lowest) / (score[:, :1] - lowest)).nan_to_num()
    value = value.masked_fill(~allowed, -2)
    taste = torch.where(is_head, head_taste, 1 - head_taste)
    same_class, order = torch.zeros_like(score), []
    for length in range(min(k, score.shape[1])):
        pick = (value + weight * taste * (1 - same_class / max(length, 1))).argmax(1, keepdim=True)
        value = value.scatter(1, pick, -torch.inf)
        same_class += is_head == is_head.gather(1, pick)
        order.append(pick)
    return torch.cat(order, 1)
