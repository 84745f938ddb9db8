"""Rank the catalogue for the users of one Spark task, from Arrow batches to Arrow batches."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache, partial

import faiss
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
from torch import Tensor

from dib_model.batch import Batch
from dib_model.pairs import Pairs
from dib_model.ranking import Options, best, considered, short_head
from dib_model.settings import Policy
from dib_serving.kinds.base import places_in
from pipelines.runtime import storage
from pipelines.stages.recommend.retrieval import Retriever
from pipelines.stages.train.field_reader import open_file
from pipelines.stages.train.store import load_encoder, load_model

SCORES_AT_ONCE = 2**21
RETRIEVED_USERS = 256
ANCHOR_USERS = 256


@lru_cache(maxsize=1)
def rankers_of(catalogue: tuple[str, ...], *folders: str) -> dict[str, Ranker]:
    """Return a ranker for each model, of the items in the files `catalogue`.

    It is cached, so a worker encodes the catalogue once.
    """

    def items() -> Iterator[pa.RecordBatch]:
        for uri in catalogue:
            with open_file(uri) as file:
                yield from pq.ParquetFile(file).iter_batches(use_threads=False)

    return {folder: Ranker(folder, items()) for folder in folders}


@lru_cache(maxsize=1)
def load_retriever(location: str) -> Retriever:
    return Retriever.loads(storage.read(location))


class Ranker:
    """Holds one model and the encoded catalogue, and makes users' lists from them."""

    def __init__(self, folder: str, catalogue: Iterable[pa.RecordBatch]) -> None:
        """`catalogue` has the columns of `Audience.items`, in any order of the rows."""
        torch.set_num_threads(1)
        faiss.omp_set_num_threads(1)
        self.encoder, self.model = load_encoder(folder), load_model(folder)
        # Only a batch of the items' fields is ever held as text.
        parts = [(self.encoder.batch(b), b.select(["item_id", "_forecast"])) for b in catalogue]
        encoded = Batch.joined([batch for batch, _ in parts])
        items = pa.concat_batches([columns for _, columns in parts])
        order = encoded.item.argsort()
        self.pairs, items = Pairs(self.model, encoded[order]), items.take(order.numpy())
        self.names, self.hashes = items["item_id"], self.pairs.items.item.numpy()
        self.forecast = torch.tensor(np.asarray(items["_forecast"], np.float32))
        self.is_head = short_head(self.pairs.items.clicks)

    def lists(
        self,
        users: pa.RecordBatch,
        policies: Mapping[str, Policy],
        k: int,
        retriever: Retriever | None = None,
    ) -> Iterator[pa.RecordBatch]:
        """Yield each user's `k` best items under each policy, whose key becomes the `model_id`.

        A `retriever` is made for one policy, and limits each user to the items that it finds. Users
        are scored a few at a time, to bound the memory that their scores take.
        """
        policies = {model_id: self._resolved(policy) for model_id, policy in policies.items()}
        every_id = torch.from_numpy(self.encoder.ids(users))
        wanted = max(considered(policy, k) for policy in policies.values())
        for rows in self._groups(users, wanted + retriever.spare_items if retriever else 0):
            user_slice, ids = users[rows], every_id[rows]
            shortlists = None
            if retriever:
                (policy,) = policies.values()
                excluded = pc.max(pc.list_value_length(user_slice["_excluded"])).as_py() or 0
                count = wanted + excluded
                shortlists = retriever.shortlists(partial(self._values, policy), ids, count)
            items, options = self._options(user_slice, ids, shortlists)
            for model_id, policy in policies.items():
                chosen, adjusted = best(options, policy, k)
                user, place = kept = options.allowed.gather(1, chosen).nonzero(as_tuple=True)
                columns = {
                    "model_id": pa.repeat(model_id, len(user)),
                    "user_id": user_slice["user_id"].take(user.numpy()),
                    "rank": (place + 1).int().numpy(),
                    "item_id": self.names.take(items[user, chosen[kept]].numpy()),
                    "score": options.score[user, chosen[kept]].double().numpy(),
                    "adjusted_score": adjusted[kept].double().numpy(),
                }
                yield pa.record_batch(columns)

    def retriever(
        self, sample: pa.RecordBatch, policy: Policy, k: int, min_recall: float
    ) -> tuple[Retriever, float] | None:
        """Return the fastest retriever that finds enough of the exact lists, with its recall.

        The first `ANCHOR_USERS` of the sample fit it, and the other users measure its recall. To
        allow for their sampling error, it may miss only half of what `min_recall` allows. Return
        None if no retriever does so and is faster than scoring every item.
        """

        def listed(retriever: Retriever | None) -> set[tuple[str, str]]:
            rows = pa.concat_batches(self.lists(sample[ANCHOR_USERS:], {"": policy}, k, retriever))
            return set(zip(rows["user_id"].to_pylist(), rows["item_id"].to_pylist(), strict=True))

        anchor_users, exact = (
            torch.from_numpy(self.encoder.ids(sample[:ANCHOR_USERS])),
            listed(None),
        )
        values = partial(self._values, self._resolved(policy))
        retriever = Retriever.fitted(values, anchor_users, len(self.names))
        while exact and not retriever.is_exhaustive:
            if (recall := len(listed(retriever) & exact) / len(exact)) >= (1 + min_recall) / 2:
                return retriever, recall
            retriever = replace(retriever, effort=2 * retriever.effort)
        return None

    def _groups(self, users: pa.RecordBatch, retrieved: int) -> Iterator[slice]:
        """Cut the users into groups that are scored together. Each of a group gets as many options
        as the one who needs most, so a user who needs very many is in a small group.

        `retrieved` is the number of items to retrieve besides the excluded ones, or 0 to score all.
        """
        is_offered = "_offered" in users.column_names
        if not (is_offered or retrieved):
            size = max(SCORES_AT_ONCE // len(self.names), 1)
            yield from (slice(start, start + size) for start in range(0, len(users), size))
            return
        lists = users["_offered" if is_offered else "_excluded"]
        lengths, start = np.asarray(pc.list_value_length(lists).fill_null(0)) + retrieved, 0
        while start < len(users):
            size = len(users) if is_offered else RETRIEVED_USERS
            while (
                size > 1 and size * int(lengths[start : start + size].max()) > SCORES_AT_ONCE // 16
            ):
                size //= 2
            yield slice(start, start := start + size)

    def _resolved(self, policy: Policy) -> Policy:
        """Fill in the method's own `popularity_weight`, if the policy has none."""
        if policy.popularity_weight is None:
            return replace(policy, popularity_weight=self.model.method.popularity_weight)
        return policy

    def _values(self, policy: Policy, users: Tensor, items: Tensor | slice) -> Tensor:
        """Return values that order items as their adjusted scores do, on a logit's scale."""
        logit = self.pairs.all(users, items)
        if not policy.popularity_weight:
            return logit
        log_score = self.model.method.score(logit).clamp(min=1e-30).log()
        return log_score + policy.popularity_weight * self.forecast[items].log()

    def _options(
        self, users: pa.RecordBatch, ids: Tensor, shortlists: Tensor | None
    ) -> tuple[Tensor, Options]:
        """Score each user's candidates, or else their shortlist, or else all items.

        `ids` are the users as encoded. Return each option's index in the catalogue [users,
        options], and the `Options` to rank.
        """
        item_count, excluded = len(self.names), self._entries(users["_excluded"])

        def is_allowed(user: Tensor, item: Tensor) -> Tensor:
            return ~torch.isin(user * item_count + item, excluded[0] * item_count + excluded[1])

        if "_offered" in users.column_names:
            user, item = self._entries(users["_offered"])
            cell = user, torch.arange(len(user)) - torch.searchsorted(user, user)
            items = item.new_zeros(len(users), int(cell[1].max()) + 1).index_put_(cell, item)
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

        user, item = self._entries(users["_clicked"])
        head_clicks, clicks = (
            clickers.bincount(minlength=len(users)) for clickers in (user[self.is_head[item]], user)
        )
        options = Options(
            self.model.method.score(logit),
            allowed,
            self.forecast[items],
            self.pairs.items.clicks[items],
            self.is_head[items],
            (head_clicks / clicks).nan_to_num(0.5)[:, None],
        )
        return items.expand_as(logit), options

    def _entries(self, lists: pa.ListArray) -> tuple[Tensor, Tensor]:
        """Flatten lists of item hashes into two sorted tensors: user index and catalogue index.

        Items that the catalogue lacks are dropped.
        """
        item = places_in(self.hashes, np.asarray(pc.list_flatten(lists)))
        user = np.asarray(pc.list_parent_indices(lists))
        order = np.lexsort((item, user))
        order = order[item[order] >= 0]
        return torch.from_numpy(user[order]), torch.from_numpy(item[order])
