"""What a task does with its users: Arrow in, Arrow out."""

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
        step = max(SCORES_AT_ONCE // len(self.names), 1)
        if "_offered" in users.column_names:
            step = max(
                SCORES_AT_ONCE // 16 // pc.max(pc.list_value_length(users["_offered"])).as_py(), 1
            )
        for start in range(0, len(users), step):
            some = users.slice(start, step)
            items, options = self._options(some)
            for name, policy in policies.items():
                if policy.popularity_weight is None:
                    policy = replace(policy, popularity_weight=self.model.method.popularity_weight)
                chosen, adjusted = best(options, policy, k)
                user, place = kept = options.allowed.gather(1, chosen).nonzero(as_tuple=True)
                columns = {
                    "model_id": pa.repeat(name, len(user)),
                    "user_id": some["user_id"].take(user.numpy()),
                    "rank": (place + 1).int().numpy(),
                    "item_id": self.names.take(items[user, chosen[kept]].numpy()),
                    "score": options.score[user, chosen[kept]].double().numpy(),
                    "adjusted_score": adjusted[kept].double().numpy(),
                }
                yield pa.record_batch(columns)

    def _options(self, users: pa.RecordBatch) -> tuple[Tensor, Options]:
        """The item that each option is, [users, options], and all else about them."""
        ids, count = torch.from_numpy(self.encoder.ids(users)), len(self.names)
        excluded = self._entries(users["_excluded"])
        if "_offered" in users.column_names:
            user, item = self._entries(users["_offered"])
            cell = user, torch.arange(len(user)) - torch.searchsorted(user, user)
            items = item.new_zeros(len(users), int(cell[1].max()) + 1).index_put_(cell, item)
            logit = torch.zeros(items.shape).index_put_(cell, self.pairs.some(ids[user], item))
            is_new = ~torch.isin(user * count + item, excluded[0] * count + excluded[1])
            allowed = torch.zeros(items.shape, dtype=torch.bool).index_put_(cell, is_new)
        else:
            items, logit = torch.arange(count)[None], self.pairs.all(ids)
            allowed = torch.ones(logit.shape, dtype=torch.bool)
            allowed[excluded] = False

        user, item = self._entries(users["_clicked"])
        in_head, clicks = (
            u.bincount(minlength=len(users)) for u in (user[self.is_head[item]], user)
        )
        options = Options(
            self.model.method.score(logit),
            allowed,
            self.forecast[items],
            self.pairs.items.clicks[items],
            self.is_head[items],
            (in_head / clicks).nan_to_num(0.5)[:, None],
        )
        return items.expand_as(logit), options

    def _entries(self, lists: pa.ListArray) -> tuple[Tensor, Tensor]:
        """For each item in these lists that the catalogue has: its list's number, and its own."""
        item = self.index.get_indexer(np.asarray(pc.list_flatten(lists)))
        user = np.asarray(pc.list_parent_indices(lists))
        order = np.lexsort((item, user))
        order = order[item[order] >= 0]
        return torch.from_numpy(user[order]), torch.from_numpy(item[order])
