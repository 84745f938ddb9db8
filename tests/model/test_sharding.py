"""The table over any number of ranks, which are threads here. test_contract.py has real ones."""

from concurrent.futures import ThreadPoolExecutor
from itertools import product
from threading import Barrier, Lock

import pytest
import torch
from safetensors.torch import save

from dib_model import checkpoint, embedding
from dib_model.collectives import Collectives
from dib_model.embedding import INITIAL_SCALE, EmbeddingTable, Shards
from tests.model import cases
from tests.model.cases import LAYOUT, WITH_BINS, Kept, trained


class Threaded(Collectives):
    def __init__(self, rank, rendezvous, barrier):
        self.rank, self.size, self.rendezvous, self.barrier = (
            rank,
            len(rendezvous),
            rendezvous,
            barrier,
        )

    def gather_from_ranks(self, own):
        self.rendezvous[self.rank] = own
        self.barrier.wait()
        found = list(self.rendezvous)
        self.barrier.wait()
        return found

    def exchange(self, sums, gathers):
        for tensor in sums.values():
            tensor.copy_(sum(self.gather_from_ranks(tensor.clone())))
        return [torch.cat(self.gather_from_ranks(tensor)) for tensor in gathers.values()]

    def all_to_all(self, name, rows, counts):
        parts = [sent[self.rank] for sent in self.gather_from_ranks(rows.split(counts.tolist()))]
        return torch.cat(parts), torch.tensor(list(map(len, parts)))


@pytest.fixture(autouse=True)
def one_draw_at_a_time(monkeypatch):
    """Threads share torch's generator."""
    lock = Lock()

    def locked(function):
        def call(*arguments, **named):
            with lock:
                return function(*arguments, **named)

        return call

    for name in ("Model", "random_batch"):
        monkeypatch.setattr(cases, name, locked(getattr(cases, name)))


def on_ranks(kept, is_sharded=True, **settings):
    """The model that so many ranks train, and its history."""
    rendezvous, barrier = [None] * len(kept), Barrier(len(kept), timeout=30)
    shards = len(kept) if is_sharded else 1

    def train(rank):
        collectives = Threaded(rank, rendezvous, barrier)
        model, history = trained(
            collectives, checkpoints=kept[rank], is_sharded=is_sharded, **settings
        )
        assert len(model.table.weight) <= LAYOUT.offsets[-1] / shards + 1
        return *checkpoint.dumps(model), history

    with ThreadPoolExecutor(len(kept)) as pool:
        saved = list(pool.map(train, range(len(kept))))
    return checkpoint.loads(saved[0][0], Shards(shards, lambda rank: saved[rank][1])), saved[0][2]


# With so few rows, many of the table's are never touched, and some ranks' batches are empty.
@pytest.mark.parametrize(("method", "every"), [("dib", 1), ("dib_published", 3), ("bpr", 1)])
def test_four_ranks_equal_one_and_their_checkpoint_resumes_under_two_or_one(method, every):
    settings = {"rows": 34, "batch_size": 16, "epochs": 2, "method": method}
    settings |= {"light_terms_every": every, "layout": WITH_BINS}
    expected = trained(**settings)[0].state_dict()
    four, _ = on_ranks(kept := [Kept() for _ in range(4)], **settings)
    midway = [own.saved[4] for own in kept]
    two, _ = on_ranks(later := [Kept(*midway), Kept(*midway)], **settings)
    one, _ = trained(checkpoints=Kept(*midway), **settings)
    assert len(later[0].saved) == 1
    for model in (four, two, one):
        torch.testing.assert_close(model.state_dict(), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("is_sharded", [False, True])
@pytest.mark.parametrize(("ranks", "method"), [(2, "rdib"), (4, "dib")])
def test_ranks_estimate_the_light_terms_as_one_process_does(ranks, method, is_sharded):
    settings = {"rows": 66, "batch_size": 16, "epochs": 2, "method": method, "light_terms_every": 4}
    expected, history = trained(**settings)
    found, theirs = on_ranks([None] * ranks, is_sharded, **settings)
    torch.testing.assert_close(found.state_dict(), expected.state_dict(), atol=1e-4, rtol=0)
    assert [e.terms for e in theirs] == [pytest.approx(e.terms, abs=1e-4) for e in history]


@pytest.mark.parametrize("length", [3, 29])
def test_any_rank_finds_its_rows_in_any_number_of_shards(length):
    table = torch.arange(length)
    for shards, ranks in product(range(1, 7), repeat=2):
        saved = [save({"table": table[shard::shards].clone()}) for shard in range(shards)]
        for rank in range(ranks):
            rows = range(rank, length, ranks)
            found = checkpoint.merge_shards(Shards(shards, saved.__getitem__), rows, "table".__eq__)
            assert found["table"].tolist() == list(rows)


def test_shards_are_drawn_as_one_table_is(monkeypatch):
    monkeypatch.setattr(embedding, "DRAWN_AT_ONCE", 16)
    torch.manual_seed(0)
    whole = torch.empty(LAYOUT.offsets[-1], 12).normal_(std=INITIAL_SCALE)
    whole[0] = 0
    for rank in range(3):
        torch.manual_seed(0)
        assert EmbeddingTable.initial_weight(LAYOUT, 12, rank, 3).equal(whole[rank::3])
