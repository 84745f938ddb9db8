"""DIB as a TorchRec user would write it: fused tables, three masked passes, `torch.compile`."""

import numpy as np
import pyarrow.parquet as pq
import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation
from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
    ComputeDevice,
    SplitTableBatchedEmbeddingBagsCodegen,
)
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as entropy
from torchrec.modules.crossnet import CrossNet, LowRankCrossNet
from torchrec.modules.mlp import MLP

from benchmarks.masked import MaskedDib
from benchmarks.workload import BATCH_SIZE
from dib_model.batch import Layout
from dib_model.settings import Settings
from pipelines.stages.train.shards import ShardSet


class TorchRecStepper:
    def __init__(self, settings: Settings, layout: Layout, debiases: bool) -> None:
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
        self.loss = torch.compile(dense if debiases else lambda x, y: entropy(dense.logit(x), y))
        self.first_rows = torch.tensor(layout.offsets[:-1])

    def one_pass(self, export: ShardSet) -> None:
        for chunk in export.chunks:
            table = pq.read_table(export.file(chunk), columns=["ids", "label"], use_threads=False)
            values = table["ids"].combine_chunks().buffers()[2]
            ids = torch.tensor(np.frombuffer(values, np.int32)).view(len(table), -1)
            label = torch.tensor(table["label"].to_numpy())
            for rows in torch.randperm(len(table)).split(BATCH_SIZE):
                indices = (ids[rows] - self.first_rows).T.flatten()
                self.step(indices, torch.arange(len(indices) + 1), label[rows])

    def step(self, indices: Tensor, offsets: Tensor, label: Tensor) -> None:
        self.optimizer.zero_grad()
        self.loss(self.tables(indices, offsets), label).backward()
        self.optimizer.step()
