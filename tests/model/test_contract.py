"""What every backbone does with every method."""

from itertools import cycle, product
from pathlib import Path

import pytest
import torch

from dib_model import checkpoint
from dib_model.batch import UNSEEN
from dib_model.embedding import Shards
from dib_model.model import Model
from dib_model.settings import Settings, modules_in
from dib_model.validation import auc
from pipelines.stages.train.launcher import run_ranks
from tests.model.cases import LAYOUT, random_batch, trained

CASES = list(product(modules_in("backbones"), modules_in("methods")))
# Training every pairing is slow, so the methods take the backbones in turn.
TRAINED = list(zip(cycle(modules_in("backbones")), modules_in("methods")))
every_case = pytest.mark.parametrize(("backbone", "method"), CASES)


def trained_on_two_ranks(spark, cases, backend):
    root = str(Path(__file__).parents[2])

    def work(collectives, _):
        import sys

        sys.path.append(root)
        from tests.model.cases import trained

        assert collectives.backend == backend
        models = {c: trained(collectives, 513, backbone=c[0], method=c[1])[0] for c in cases}
        models["sharded"] = trained(collectives, 513, is_sharded=True)[0]
        return {case: checkpoint.dumps(model) for case, model in models.items()}

    return run_ranks(spark, 2, work, print, backend=backend)


@pytest.fixture(scope="module")
def on_two_ranks(shared_spark):
    return trained_on_two_ranks(shared_spark, TRAINED, "horovod")


def test_torch_distributed_gives_horovods_weights_to_the_last_bit(shared_spark, on_two_ranks):
    some = trained_on_two_ranks(shared_spark, TRAINED[::5], "torch")
    assert all(own.items() < rank.items() for own, rank in zip(some, on_two_ranks, strict=True))


def test_a_sharded_table_trains_as_a_whole_one(on_two_ranks):
    description = on_two_ranks[0]["sharded"][0]
    joined = checkpoint.loads(description, Shards(2, lambda rank: on_two_ranks[rank]["sharded"][1]))
    batch = random_batch(200, seed=9)
    expected = trained(rows=513)[0].predict(batch)
    torch.testing.assert_close(joined.predict(batch), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("backbone", "method"), TRAINED)
def test_it_trains_alike_on_one_rank_and_two_and_is_saved_whole(on_two_ranks, backbone, method):
    # 513 rows leave the second rank nothing in each epoch's last step.
    model, _ = trained(rows=513, backbone=backbone, method=method)
    first, second = (rank[backbone, method] for rank in on_two_ranks)
    assert first == second
    batch = random_batch(200, seed=9)
    found = checkpoint.loads(*first).predict(batch)
    torch.testing.assert_close(found, model.predict(batch), atol=1e-3, rtol=0)
    assert auc(found[0], batch.ids[:, 1] % 2 == 0) > 0.95

    batch.ids[:, :4] = torch.tensor(LAYOUT.offsets[:4]) + UNSEEN
    unseen = model.predict(batch)[0]
    assert found[0].min() < unseen.mean() < found[0].max()


@every_case
def test_a_pass_equals_the_whole_with_the_other_blocks_zeroed(backbone, method):
    model = Model(Settings(backbone=backbone, method=method, cross_layers=2), LAYOUT)
    blocks = [10 * block for block in model.blocks(random_batch(20).ids)]
    blocks = blocks[: len(model.method.blocks)]  # the ranker's copy is not the backbone's
    everything = tuple(range(len(blocks)))
    passes = model.method.passes
    for kept, logit in zip(passes, model.backbone(blocks, passes), strict=True):
        masked = [block * (number in kept) for number, block in enumerate(blocks)]
        torch.testing.assert_close(logit, model.backbone(masked, [everything])[0])
