"""Rank the catalogue for the users of one Spark task, from Arrow batches to Arrow batches."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from dib_model.pairs import Pairs
from dib_model.ranking import Options, best, short_head
from dib_model.settings import Policy
from pipelines.stages.train.store import load_encoder, load_model

SCORES_AT_ONCE = 2**21


class Ranker:
    """Holds one model and the encoded catalogue, and makes users' lists from them."""

    def __init__(self, folder: str, catalogue: pa.Table) -> None:
        torch.set_num_threads(1)
        self.encoder, self.model = load_encoder(folder), load_model(folder)
        self.pairs = Pairs(self.model, self.encoder.batch(catalogue))
        self.names, self.index = catalogue["item_id"].combine_chunks(), pd.Index(catalogue["_item"])
        self.forecast = torch.tensor(np.asarray(catalogue["_forecast"], np.float32))
        self.is_head = short_head(self.pairs.items.clicks)

    def lists(
        self, users: pa.RecordBatch, policies: Mapping[str, Policy], k: int
    ) -> Iterator[pa.RecordBatch]:
        """Yield each user's `k` best items under each policy, whose key becomes the `model_id`.

        Users are scored a few at a time, to bound the memory that their scores take.
        """
        users_at_once = max(SCORES_AT_ONCE // len(self.names), 1)
        if "_offered" in users.column_names:
            users_at_once = max(
                SCORES_AT_ONCE // 16 // pc.max(pc.list_value_length(users["_offered"])).as_py(), 1
            )
        for start in range(0, len(users), users_at_once):
            user_slice = users.slice(start, users_at_once)
            items, options = self._options(user_slice)
            for model_id, policy in policies.items():
                if policy.popularity_weight is None:
                    policy = replace(policy, popularity_weight=self.model.method.popularity_weight)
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

    def _options(self, users: pa.RecordBatch) -> tuple[Tensor, Options]:
        """Score the items that each user could be recommended: their candidates, or all items.

        Return each option's index in the catalogue [users, options], and the `Options` to rank.
        """
        ids, item_count = torch.from_numpy(self.encoder.ids(users)), len(self.names)
        excluded = self._entries(users["_excluded"])
        if "_offered" in users.column_names:
            user, item = self._entries(users["_offered"])
            cell = user, torch.arange(len(user)) - torch.searchsorted(user, user)
            items = item.new_zeros(len(users), int(cell[1].max()) + 1).index_put_(cell, item)
            logit = torch.zeros(items.shape).index_put_(cell, self.pairs.some(ids[user], item))
            is_allowed = ~torch.isin(
                user * item_count + item, excluded[0] * item_count + excluded[1]
            )
            allowed = torch.zeros(items.shape, dtype=torch.bool).index_put_(cell, is_allowed)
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
        item = self.index.get_indexer(np.asarray(pc.list_flatten(lists)))
        user = np.asarray(pc.list_parent_indices(lists))
        order = np.lexsort((item, user))
        order = order[item[order] >= 0]
        return torch.from_numpy(user[order]), torch.from_numpy(item[order])
