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
from numpy.typing import NDArray
from torch import Tensor

from dib_model.ranking import Options, best, considered, within_caps
from dib_model.settings import Policy
from pipelines.runtime import storage
from pipelines.stages.recommend.catalogue import Catalogue
from pipelines.stages.recommend.exploration import explored_lists
from pipelines.stages.recommend.lists import BY_CLICKS, Rules
from pipelines.stages.recommend.retrieval import Retriever
from pipelines.stages.train.field_reader import open_file

SCORES_AT_ONCE = 2**21
RETRIEVED_USERS = 256
ANCHOR_USERS = 256
DEPTH_FOR_CAPS = 4  # caps pass over items, so this many times as many are looked at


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
    """Makes users' lists from a catalogue, with the model in one folder."""

    def __init__(self, folder: str, items: Iterable[pa.RecordBatch]) -> None:
        torch.set_num_threads(1)
        faiss.omp_set_num_threads(1)
        self.catalogue = Catalogue(folder, items)

    def lists(
        self,
        users: pa.RecordBatch,
        policies: Mapping[str, Policy],
        k: int,
        retriever: Retriever | None = None,
        rules: Rules = BY_CLICKS,
    ) -> Iterator[pa.RecordBatch]:
        """Yield each user's `k` best items under each policy, whose key becomes the `model_id`.

        A `retriever` is made for one policy, and limits each user to the items that it finds. Users
        are scored a few at a time, to bound the memory that their scores take.
        """
        policies = {
            model_id: self.catalogue.resolved(policy) for model_id, policy in policies.items()
        }
        every_id = torch.from_numpy(self.catalogue.encoder.ids(users))
        wanted = max(considered(policy, k) for policy in policies.values())
        wanted *= DEPTH_FOR_CAPS if rules.caps else 1
        for rows in self._groups(users, wanted + retriever.spare_items if retriever else 0):
            user_slice, ids = users[rows], every_id[rows]
            shortlists = None
            if retriever:
                (policy,) = policies.values()
                excluded = pc.max(pc.list_value_length(user_slice["_excluded"])).as_py() or 0
                values = partial(self.catalogue.values, policy, rules)
                shortlists = retriever.shortlists(values, ids, wanted + excluded)
            items, logit, options = self.catalogue.options(user_slice, ids, shortlists, rules)
            for model_id, policy in policies.items():
                user, option = self._chosen(options, items, policy, k, rules)
                item, item_logit = items[user, option], logit[user, option]
                added: dict[str, NDArray] = {}
                if rules.explore:
                    ranked, (item, added) = item, self._explored(user_slice, user, item, rules)
                    is_new = item != ranked
                    item_logit[is_new] = self.catalogue.pairs.some(ids[user[is_new]], item[is_new])
                place = torch.arange(len(user)) - torch.searchsorted(user, user)
                columns = {
                    "model_id": pa.repeat(model_id, len(user)),
                    "user_id": user_slice["user_id"].take(user.numpy()),
                    "rank": (place + 1).int().numpy(),
                    "item_id": self.catalogue.names.take(item.numpy()),
                    **self.catalogue.listed_scores(
                        ids, (user, place), item, item_logit, policy, rules
                    ),
                }
                yield pa.record_batch(columns | added)

    def retriever(
        self,
        sample: pa.RecordBatch,
        policy: Policy,
        k: int,
        min_recall: float,
        rules: Rules = BY_CLICKS,
    ) -> tuple[Retriever, float] | None:
        """Return the fastest retriever that finds enough of the exact lists, with its recall.

        The first `ANCHOR_USERS` of the sample fit it, and the other users measure its recall. To
        allow for their sampling error, it may miss only half of what `min_recall` allows. Return
        None if no retriever does so and is faster than scoring every item.
        """
        rules, others = rules._replace(explore=0), sample[ANCHOR_USERS:]

        def listed(retriever: Retriever | None) -> set[tuple[str, str]]:
            rows = pa.concat_batches(self.lists(others, {"": policy}, k, retriever, rules))
            return set(zip(rows["user_id"].to_pylist(), rows["item_id"].to_pylist(), strict=True))

        anchor_users, exact = (
            torch.from_numpy(self.catalogue.encoder.ids(sample[:ANCHOR_USERS])),
            listed(None),
        )
        values = partial(self.catalogue.values, self.catalogue.resolved(policy), rules)
        retriever = Retriever.fitted(values, anchor_users, len(self.catalogue.names))
        while exact and not retriever.is_exhaustive:
            if (recall := len(listed(retriever) & exact) / len(exact)) >= (1 + min_recall) / 2:
                return retriever, recall
            retriever = replace(retriever, effort=2 * retriever.effort)
        return None

    def _chosen(
        self, options: Options, items: Tensor, policy: Policy, k: int, rules: Rules
    ) -> tuple[Tensor, Tensor]:
        """Return the user and the option of each place in the lists, by user and best first."""
        depth = k * (DEPTH_FOR_CAPS if rules.caps else 1)
        while True:
            chosen = best(options, policy, depth)
            is_taken = allowed = options.allowed.gather(1, chosen)
            if not rules.caps:
                break
            ranked = items.gather(1, chosen)
            groups = [self.catalogue.by_rule[f"_group{n}"][ranked] for n in range(len(rules.caps))]
            is_taken = within_caps(allowed, torch.stack(groups, 2), rules.caps, k)
            if depth >= items.shape[1] or not ((is_taken.sum(1) < k) & allowed[:, -1]).any():
                break
            depth *= DEPTH_FOR_CAPS
        return is_taken.nonzero()[:, 0], chosen[is_taken]

    def _explored(
        self, users: pa.RecordBatch, user: Tensor, item: Tensor, rules: Rules
    ) -> tuple[Tensor, dict[str, NDArray]]:
        """Return the lists' items after exploration, and the columns that describe it."""

        def by_user(owner: Tensor, entry: Tensor) -> list[NDArray]:
            return np.split(entry.numpy(), owner.numpy().searchsorted(np.arange(1, len(users))))

        lists, excluded = by_user(user, item), by_user(*self.catalogue.entries(users["_excluded"]))
        is_offered = "_offered" in users.column_names
        offered = by_user(*self.catalogue.entries(users["_offered"])) if is_offered else None
        items, propensity, is_open = explored_lists(
            users["user_id"],
            lists,
            excluded,
            offered or len(self.catalogue.names),
            rules.explore,
            rules.seed,
        )
        ranked = self.catalogue.names.take(item.numpy())
        columns = {"propensity": propensity, "explored": is_open, "ranked_item_id": ranked}
        return torch.from_numpy(items), columns

    def _groups(self, users: pa.RecordBatch, retrieved: int) -> Iterator[slice]:
        """Cut the users into groups that are scored together. Each of a group gets as many options
        as the one who needs most, so a user who needs very many is in a small group.

        `retrieved` is the number of items to retrieve besides the excluded ones, or 0 to score all.
        """
        is_offered = "_offered" in users.column_names
        if not (is_offered or retrieved):
            size = max(SCORES_AT_ONCE // len(self.catalogue.names), 1)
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
