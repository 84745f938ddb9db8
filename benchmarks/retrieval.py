"""One task's lists from a large catalogue: retrieved, against scoring every item."""

import tempfile
import time
from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch

from benchmarks.in_memory import as_batch, fitted
from dib_model import checkpoint
from dib_model.batch import ITEM_ID, RESERVED_ROWS, USER_ID
from dib_model.model import Model
from dib_model.settings import Policy
from dib_serving.encoder import Encoder, Field
from dib_serving.kinds.base import hashed
from pipelines.stages.recommend.lists import SAMPLED_USERS
from pipelines.stages.recommend.ranker import Ranker
from pipelines.stages.recommend.retrieval import Retriever
from pipelines.stages.train.store import save_part
from pipelines.tools.demo.world import HALF_GOOD

K, MIN_RECALL = 20, 0.95
TIMED_USERS, EXACT_USERS = 8000, 200


def save_model(folder: str, users: pa.Array, items: pa.Array) -> None:
    """Train the default model in a small world, and give it these users and items.

    Their embeddings are drawn from normal distributions that are fitted to the trained ones.
    """
    world = replace(HALF_GOOD, rows=100_000)
    log = world.whole_log()
    layout, rows = as_batch(world, log)
    is_last_day = torch.tensor(log.day == world.days - 1)
    small = fitted(layout, rows[~is_last_day], rows[is_last_day])
    fields = [Field(name, "categorical") for name in ("user_id", "item_id")]
    values = [np.sort(hashed(ids)[0]) for ids in (users, items)]
    encoder = Encoder(fields, values, [1, 1], np.arange(layout.positions - 1), [USER_ID, ITEM_ID])
    rng, table = np.random.default_rng(0), [np.zeros((1, small.dim))]
    for start, size, count in zip(layout.offsets, layout.sizes, encoder.layout.sizes, strict=False):
        trained = small.table.weight[start + RESERVED_ROWS : start + size].numpy()
        table.append(rng.multivariate_normal(trained.mean(0), np.cov(trained.T), count))
    model = Model(small.settings, encoder.layout, torch.tensor(np.concatenate(table)).float())
    model.load_state_dict(small.state_dict() | {checkpoint.TABLE: model.table.weight})
    save_part(folder, "encoder", *encoder.dumps())
    save_part(folder, "model", *checkpoint.dumps(model))


def measure(item_count: int) -> dict[str, float]:
    """Times are seconds of one core. Recall is measured on users that did not set the search."""
    torch.set_num_threads(1)
    users, items = (pa.array(map(str, range(n))) for n in (SAMPLED_USERS + TIMED_USERS, item_count))
    nothing, ones = pa.array([[]] * len(users), pa.list_(pa.int64())), np.ones(item_count)
    audience = pa.record_batch({"user_id": users, "_clicked": nothing, "_excluded": nothing})
    catalogue = {"item_id": items, "_item": hashed(items)[0], "_forecast": ones, "_clicks": ones}
    with tempfile.TemporaryDirectory() as folder:
        save_model(folder, users, items)
        started = time.process_time()
        ranker = Ranker(folder, [pa.record_batch(catalogue)])
    if not (found := ranker.retriever(audience[:SAMPLED_USERS], Policy(), K, MIN_RECALL)):
        raise RuntimeError("no retriever reaches the recall")
    setup_seconds = time.process_time() - started

    def timed_lists(count: int, retriever: Retriever | None) -> tuple[pa.Table, float]:
        started, some = time.process_time(), audience[SAMPLED_USERS:][:count]
        lists = pa.Table.from_batches(ranker.lists(some, {"": Policy()}, K, retriever))
        return lists.select(["user_id", "item_id"]), (time.process_time() - started) / count

    exact, exact_seconds = timed_lists(EXACT_USERS, None)
    retrieved, seconds = timed_lists(TIMED_USERS, found[0])
    return {
        "setup_seconds": setup_seconds,
        "exact_ms_a_user": 1000 * exact_seconds,
        "retrieved_ms_a_user": 1000 * seconds,
        "recall": len(exact.join(retrieved, exact.column_names, join_type="inner")) / len(exact),
        "ratio": exact_seconds / seconds,
    }
