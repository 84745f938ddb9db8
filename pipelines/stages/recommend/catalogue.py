"""The items of a day's lists as one task holds them, and their scores for any users."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from torch import Tensor

from dib_model.batch import Batch
from dib_model.pairs import Pairs
from dib_model.ranking import Options, adjusted, short_head
from dib_model.settings import Policy
from dib_serving.kinds.base import places_in
from pipelines.stages.recommend.lists import Rules
from pipelines.stages.recommend.objective import evaluate
from pipelines.stages.train.store import load_encoder, load_model

SMALL_VALUE = 1e-4


def without_fields(items: pa.RecordBatch) -> pa.RecordBatch:
    return items.select(
        [name for name in items.schema.names if name == "item_id" or name[0] == "_"]
    )


class Catalogue:
    """Holds one model and the encoded items, in the order of their hashes."""

    def __init__(self, folder: str, batches: Iterable[pa.RecordBatch]) -> None:
        """`batches` have the columns of `Audience.items`, in any order of the rows."""
        self.encoder, self.model = load_encoder(folder), load_model(folder)
        # Only a batch of the items' fields is ever held as text.
        parts = [(self.encoder.batch(b), without_fields(b)) for b in batches]
        encoded = Batch.joined([batch for batch, _ in parts])
        items = pa.concat_batches([columns for _, columns in parts])
        order = encoded.item.argsort()
        self.pairs, items = Pairs(self.model, encoded[order]), items.take(order.numpy())
        self.names, self.hashes = items["item_id"], self.pairs.items.item.numpy()
        self.forecast = torch.tensor(np.asarray(items["_forecast"], np.float32))
        self.is_head = short_head(self.pairs.items.clicks)
        rule_columns = (name for name in items.schema.names if name.startswith(("_term", "_group")))
        self.by_rule = {name: torch.tensor(np.asarray(items[name])) for name in rule_columns}

    def resolved(self, policy: Policy) -> Policy:
        """Fill in the method's own `popularity_weight`, if the policy has none."""
        if policy.popularity_weight is None:
            return replace(policy, popularity_weight=self.model.method.popularity_weight)
        return policy

    def values(self, policy: Policy, rules: Rules, users: Tensor, items: Tensor | slice) -> Tensor:
        """Return values that order items as their adjusted scores do, on a logit's scale."""
        logit = self.pairs.all(users, items)
        if rules.formula:
            indexes = torch.arange(len(self.names))[items][None]
            value = self._objective(self.pairs.scores(users, indexes, logit), indexes, rules)
            value = adjusted(value, self.forecast[items], policy.popularity_weight or 0)
            return (value.nan_to_num(0) / SMALL_VALUE).asinh()  # a logarithm that takes any sign
        if not policy.popularity_weight:
            return logit
        log_score = self.model.method.score(logit).clamp(min=1e-30).log()
        return log_score + policy.popularity_weight * self.forecast[items].log()

    def options(
        self, users: pa.RecordBatch, ids: Tensor, shortlists: Tensor | None, rules: Rules
    ) -> tuple[Tensor, Tensor, Options]:
        """Score each user's candidates, or else their shortlist, or else all items.

        `ids` are the users as encoded. Return each option's index in the catalogue [users,
        options], its logit, and the `Options` to rank.
        """
        item_count, excluded = len(self.names), self.entries(users["_excluded"])

        def is_allowed(user: Tensor, item: Tensor) -> Tensor:
            return ~torch.isin(user * item_count + item, excluded[0] * item_count + excluded[1])

        if "_offered" in users.column_names:
            user, item = self.entries(users["_offered"])
            cell = user, torch.arange(len(user)) - torch.searchsorted(user, user)
            width = int(cell[1].max()) + 1 if len(item) else 1
            items = item.new_zeros(len(users), width).index_put_(cell, item)
            logit = torch.zeros(items.shape).index_put_(cell, self.pairs.some(ids[user], item))
            allowed = torch.zeros(items.shape, dtype=torch.bool)
            allowed[cell] = is_allowed(user, item)
        elif shortlists is not None:
            items, logit = shortlists, self.pairs.among(ids, shortlists)
            allowed = is_allowed(torch.arange(len(users))[:, None], items)
        else:
            items, logit = torch.arange(item_count)[None], self.pairs.all(ids)
            allowed = torch.ones(logit.shape, dtype=torch.bool)
            allowed[excluded] = False

        user, item = self.entries(users["_clicked"])
        head_clicks, clicks = (
            clickers.bincount(minlength=len(users)) for clickers in (user[self.is_head[item]], user)
        )
        if rules.formula:
            value = self._objective(self.pairs.scores(ids, items, logit), items, rules)
            allowed, value = allowed & ~value.isnan(), value.nan_to_num(0)
        else:
            value = self.model.method.score(logit)
        options = Options(
            value,
            allowed,
            self.forecast[items],
            self.pairs.items.clicks[items],
            self.is_head[items],
            (head_clicks / clicks).nan_to_num(0.5)[:, None],
        )
        return items.expand_as(logit), logit, options

    def entries(self, lists: pa.ListArray) -> tuple[Tensor, Tensor]:
        """Flatten lists of item hashes into two sorted tensors: user index and catalogue index.

        Items that the catalogue lacks are dropped.
        """
        item = places_in(self.hashes, np.asarray(pc.list_flatten(lists)))
        user = np.asarray(pc.list_parent_indices(lists))
        order = np.lexsort((item, user))
        order = order[item[order] >= 0]
        return torch.from_numpy(user[order]), torch.from_numpy(item[order])

    def listed_scores(
        self,
        ids: Tensor,
        cell: tuple[Tensor, Tensor],
        item: Tensor,
        logit: Tensor,
        policy: Policy,
        rules: Rules,
    ) -> dict[str, NDArray]:
        """Return the scores of the listed items, each of which has a user and a place in `cell`."""
        shape = len(ids), int(cell[1].max()) + 1 if len(item) else 1
        items, logits = (
            values.new_zeros(shape).index_put_(cell, values) for values in (item, logit)
        )
        scores = self.pairs.scores(ids, items, logits)
        value = self._objective(scores, items, rules) if rules.formula else scores["score"]
        value = value.nan_to_num(0)  # an explored item may have none
        scores["adjusted_score"] = adjusted(
            value, self.forecast[items], policy.popularity_weight or 0
        )
        return {n: scores[n][cell].double().numpy() for n in (*rules.scores, "adjusted_score")}

    def _objective(self, scores: Mapping[str, Tensor], items: Tensor, rules: Rules) -> Tensor:
        """Return the objective [users, options], which is NaN where it has no finite value."""
        assert rules.formula
        terms = {n: values[items].float() for n, values in self.by_rule.items() if "term" in n}
        value = evaluate(rules.formula, {**scores, **terms}).expand_as(scores["score"])
        return value.nan_to_num(torch.nan, torch.nan, torch.nan)
