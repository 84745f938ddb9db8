"""DIB as a TorchRec user would write it: fused tables, three masked passes, `torch.compile`."""

import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation
from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
    ComputeDevice,
    SplitTableBatchedEmbeddingBagsCodegen,
)
from torch import Tensor
from torchrec.modules.crossnet import CrossNet, LowRankCrossNet
from torchrec.modules.mlp import MLP

from benchmarks.masked import MaskedDib
from dib_model.batch import Batch, Layout
from dib_model.settings import Settings


class TorchRecStepper:
    def __init__(self, settings: Settings, layout: Layout) -> None:
        tables = [
            (n, settings.dim, EmbeddingLocation.HOST, ComputeDevice.CPU) for n in layout.sizes
        ]
        self.tables = SplitTableBatchedEmbeddingBagsCodegen(
            tables,
            optimizer=EmbOptimType.EXACT_ROWWISE_ADAGRAD,
            learning_rate=settings.embedding_learning_rate,
        )
        fields = len(layout.sizes)
        width, layers, rank = fields * settings.dim, settings.cross_layers, settings.cross_rank
        cross = LowRankCrossNet(width, layers, rank) if rank else CrossNet(width, layers)
        dense = MaskedDib(settings, fields, cross, MLP(width, list(settings.mlp)))
        self.optimizer = torch.optim.Adam(dense.parameters(), settings.learning_rate, fused=True)
        self.loss = torch.compile(dense)
        self.first_rows = torch.tensor(layout.offsets[:-1])

    def prepare(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The batch in FBGEMM's layout. This is not timed."""
        indices = (batch.ids - self.first_rows).T.flatten()
        return indices, torch.arange(len(indices) + 1), batch.label

    def step(self, indices: Tensor, offsets: Tensor, label: Tensor) -> None:
        self.optimizer.zero_grad()
        self.loss(self.tables(indices, offsets), label).backward()
        self.optimizer.step()
