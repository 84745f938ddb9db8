"""A simulated shop, encoded and trained on without Spark."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from benchmarks.in_memory import InMemory, totals_of
from dib_model.batch import CLICK, ITEM, ITEM_ID, OTHER, PAIR, USER_ID, Head, OutcomeTotals
from dib_model.collectives import Collectives
from dib_model.loop import fit
from dib_model.model import Model
from dib_model.settings import Settings
from dib_serving.encoder import Encoder, Field
from dib_serving.kinds import KINDS
from dib_serving.kinds.base import hashed
from dib_serving.values import overlap

HEADS = (Head("purchase", CLICK), Head("revenue", "purchase", is_amount=True))
FIELDS = {
    Field("customer", "categorical"): USER_ID,
    Field("sku", "categorical"): ITEM_ID,
    Field("price", "numeric"): ITEM,
    Field("embedding", "vector"): ITEM,
    Field("query", "text"): OTHER,
    Field("match", "numeric"): PAIR,
}


def as_features(shop, rows):
    items = shop.items.iloc[rows.sku]
    query, title = (KINDS["text"].column(t, ",") for t in (rows["query"], items.title))
    columns = {name: pa.array(rows[name].astype(str)) for name in ("customer", "sku")}
    columns |= {"price": items.price.to_numpy(), "embedding": pa.array(items.embedding)}
    match = pa.array(map(overlap, query.to_pylist(), title.to_pylist(), strict=True), pa.float64())
    return pa.table(columns | {"query": query, "match": match})


def encoder_for(features, heads):
    values, widths = [], []
    for name, kind in ((name, KINDS[kind]) for name, kind in FIELDS):
        if kind.sample_rows:
            values.append(kind.fit(features[name][: kind.sample_rows], 16))
        else:
            values.append(np.sort(hashed(kind.tokens(features[name].combine_chunks(), 1))[0]))
        widths.append(1 + kind.number_count(values[-1]))
    return Encoder([*FIELDS], values, widths, np.arange(1, 11), [*FIELDS.values()], heads=heads)


def train_in(shop, heads=HEADS, **settings):
    """Train on what is known when the last day begins. Return a function that scores rows."""
    log = shop.log[shop.log.time < shop.last_day]
    encoder = encoder_for(features := as_features(shop, log), heads)
    columns = {"position": log.slot, "_label": log.clicked, "_uniform": log.random}
    columns |= {"_key": log.index, "_item": log.sku}
    for name, values in columns.items():
        features = features.append_column(name, pa.array(np.asarray(values, int)))
    age = (shop.last_day - log.time) / pd.Timedelta(days=7)
    maturity = np.sqrt(age.clip(upper=1))
    known = log[["bought", "paid"]].astype(float).mul(log.ordered_at < shop.last_day, axis=0)
    known = known.iloc[:, : len(heads)]
    outcomes = torch.tensor(known.to_numpy()).float()
    mature = torch.tensor(maturity.to_numpy()).float()[:, None].expand_as(outcomes)
    rows = replace(encoder.batch(features), outcomes=outcomes, maturity=mature)
    sizes = [OutcomeTotals(v.sum() / maturity.sum(), v @ v / v.sum()) for _, v in known.items()]
    model = Model(Settings(**settings), encoder.layout)
    model.start_from(replace(totals_of(encoder.layout, rows), outcomes=sizes))
    is_last = torch.tensor((age <= 1 / 7).to_numpy())
    fit(model, InMemory(rows[~is_last]), InMemory(rows[is_last]), Collectives())

    def predict(rows):
        features = as_features(shop, rows)
        if "slot" in rows:
            features = features.append_column("position", pa.array(rows.slot))
        columns = model.predictions(encoder.batch(features))
        return rows.assign(**{name: values.numpy() for name, values in columns.items()})

    return predict


def every_pair(shop, users=100):
    customers = pd.DataFrame({"customer": range(users), "query": ""})
    return customers.merge(shop.items[["sku"]], how="cross")
