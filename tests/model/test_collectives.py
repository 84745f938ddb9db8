"""When a GPU's tensors travel by NCCL. test_cuda.py has real ranks."""

from datetime import timedelta
from unittest.mock import Mock

import pytest
import torch

from dib_model import collectives
from dib_model.collectives import HOST, TorchCollectives

GPU = torch.device("cuda")


@pytest.mark.parametrize(
    ("other_has_nccl", "others_gpu", "expected"),
    [(True, 8, GPU), (True, 7, HOST), (False, 8, HOST)],
)
def test_nccl_needs_a_gpu_for_each_rank(monkeypatch, other_has_nccl, others_gpu, expected):
    monkeypatch.setattr(collectives, "distributed", Mock(is_nccl_available=lambda: True))
    monkeypatch.setattr(collectives, "identity", lambda _: [7])
    rank = TorchCollectives(None, 0, 2, timedelta(seconds=1))
    rank.gather_from_ranks = Mock(
        side_effect=lambda own: [own, torch.tensor([other_has_nccl, others_gpu])]
    )
    assert [rank.carrier(device) for device in (HOST, GPU, GPU, HOST)] == [
        HOST,
        expected,
        expected,
        HOST,
    ]
    assert rank.gather_from_ranks.call_count == 1
