"""Lists from retrieved items, against those from scoring every item."""

import numpy as np
import pyarrow as pa
import pytest
import torch

from dib_model import checkpoint
from dib_model.batch import ITEM_ID, USER_ID
from dib_model.model import Model
from dib_model.settings import Policy, Settings
from dib_serving.encoder import Encoder, Field
from dib_serving.kinds.base import hashed
from pipelines.stages.recommend.lists import Rules
from pipelines.stages.recommend.ranker import Ranker
from pipelines.stages.recommend.retrieval import Retriever
from pipelines.stages.train import store

USERS, ITEMS = (pa.array(map(str, range(count))) for count in (700, 4000))
ITEM_HASHES = hashed(ITEMS)[0]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Of a model whose users have tastes of four dimensions."""
    fields = [Field(name, "categorical") for name in ("user_id", "item_id")]
    values = [np.sort(hashed(ids)[0]) for ids in (USERS, ITEMS)]
    encoder = Encoder(fields, values, [1, 1], np.zeros(0, np.int64), [USER_ID, ITEM_ID])
    model, folder = Model(Settings(), encoder.layout), str(tmp_path_factory.mktemp("model"))
    model.table.weight[1:, :4].normal_(std=0.6, generator=torch.Generator().manual_seed(0))
    store.save_part(folder, "encoder", *encoder.dumps())
    store.save_part(folder, "model", *checkpoint.dumps(model))
    return folder


def users(excluded=None):
    lists = pa.array(excluded or [[]] * len(USERS), pa.list_(pa.int64()))
    return pa.record_batch({"user_id": USERS, "_clicked": lists, "_excluded": lists})


@pytest.mark.parametrize("policy", [Policy(), Policy(popularity_weight=0.3, reranker="xquad")])
def test_other_users_get_nearly_their_exact_lists_and_nothing_excluded(folder, policy):
    forecast = np.random.default_rng(0).random(len(ITEMS))
    catalogue = {"item_id": ITEMS, "_item": ITEM_HASHES, "_forecast": forecast, "_clicks": forecast}
    ranker = Ranker(folder, [pa.record_batch(catalogue)])

    def lists(audience, retriever=None):
        return pa.Table.from_batches(
            ranker.lists(audience, {"": policy}, 10, retriever)
        ).to_pandas()

    retriever, _ = ranker.retriever(users()[:512], policy, 10, min_recall=0.95)
    retriever = Retriever.loads(retriever.dumps())
    exact, found = lists(users()[512:]), lists(users()[512:], retriever)
    both = exact.merge(found, on=["user_id", "item_id"])
    assert len(found) == len(exact) and len(both) >= 0.95 * len(exact)
    assert list(both.score_x) == pytest.approx(list(both.score_y), abs=1e-5)

    seen = ITEM_HASHES[: len(ITEMS) - 15].tolist()
    left = lists(users([seen] * len(USERS))[:3], retriever)
    assert len(left) == 30 and left.item_id.astype(int).min() >= len(seen)


@pytest.mark.parametrize("source", ["all", "retrieved", "offered"])
def test_the_rules_hold_wherever_the_options_come_from(folder, source):
    rng = np.random.default_rng(0)
    price, seller = rng.lognormal(0, 0.3, len(ITEMS)), rng.integers(15, size=len(ITEMS))
    price[::2] = np.nan
    catalogue = {"item_id": ITEMS, "_item": ITEM_HASHES, "_forecast": seller, "_clicks": seller}
    ranker = Ranker(folder, [pa.record_batch(catalogue | {"_term0": price, "_group0": seller})])
    rules, retriever = Rules(formula=("mul", ["score", "_term0"]), caps=[1]), None
    audience = users([ITEM_HASHES[:100].tolist()] * len(USERS))[512:560]
    if source == "retrieved":
        retriever, _ = ranker.retriever(users()[:400], Policy(), 5, 0.8, rules)
    if source == "offered":
        audience = audience.append_column("_offered", [ITEM_HASHES[:300].tolist()] * len(audience))

    def lists(rules):
        rows = pa.concat_batches(ranker.lists(audience, {"": Policy()}, 5, retriever, rules))
        return rows.to_pandas().astype({"item_id": int})

    ranked, explored = lists(rules), lists(rules._replace(explore=0.5))
    assert len(ranked) == 5 * len(audience)
    assert list(ranked.adjusted_score) == pytest.approx(list(ranked.score * price[ranked.item_id]))
    assert not ranked.assign(seller=seller[ranked.item_id]).duplicated(["user_id", "seller"]).any()
    assert list(explored.ranked_item_id.astype(int)) == list(ranked.item_id)
    assert explored.item_id.between(100, 299 if source == "offered" else len(ITEMS)).all()
    assert explored.adjusted_score.notna().all() and 0.4 < explored.explored.mean() < 0.6
    assert not explored.duplicated(["user_id", "item_id"]).any()


def test_workers_share_one_mapped_copy_of_a_large_table(shared_spark, folder):
    def mapped_from(_):
        least, store.SHARED_FROM_ROWS = store.SHARED_FROM_ROWS, 0
        table = store.cached_model.__wrapped__(folder, "", "cpu").table.weight
        store.SHARED_FROM_ROWS = least
        with open("/proc/self/maps") as maps:
            ranges = [(line.split()[0].split("-"), line.split()[-1]) for line in maps]
        (file,) = [name for (a, b), name in ranges if int(a, 16) <= table.data_ptr() < int(b, 16)]
        return file, table.sum().item()

    result, other = shared_spark.sparkContext.parallelize([0, 1], 2).map(mapped_from).collect()
    assert result[0] == other[0] and result[0].endswith(".safetensors")
    assert result[1] == pytest.approx(store.load_model(folder).table.weight.sum().item(), rel=1e-4)
