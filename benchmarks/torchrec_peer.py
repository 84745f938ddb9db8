"""DIB as a TorchRec user would write it: fused tables, three masked passes, `torch.compile`."""

from itertools import cycle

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
from torch.nn.functional import pad
from torchrec.modules.crossnet import CrossNet, LowRankCrossNet
from torchrec.modules.mlp import MLP

from benchmarks.masked import MaskedDib
from benchmarks.workload import BATCH_SIZE
from dib_model.batch import Layout
from dib_model.settings import Settings
from pipelines.stages.train.shards import ShardSet


class TorchRecStepper:
    """Like dib, it takes the light terms at every n-th step only."""

    def __init__(
        self, settings: Settings, layout: Layout, light_terms_every: int, compiles: bool = True
    ) -> None:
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
        self.dense = dense = MaskedDib(settings, fields, cross, MLP(width, list(settings.mlp)))
        self.optimizer = torch.optim.Adam(dense.parameters(), settings.learning_rate, fused=True)
        self.loss = torch.compile(dense, dynamic=False, disable=not compiles)
        self.layout, self.light = layout, cycle([light_terms_every] + [0] * (light_terms_every - 1))

    def one_pass(self, export: ShardSet) -> None:
        """Train on dib's export, in which each field has one slot."""
        for chunk in export.chunks:
            table = pq.read_table(export.file(chunk), columns=["ids", "label"], use_threads=False)
            values = table["ids"].combine_chunks().buffers()[2]
            ids = torch.tensor(np.frombuffer(values, np.int32)).view(len(table), -1)
            codes = ids - torch.tensor(self.layout.offsets[:-1])
            self.train_on(codes, torch.tensor(table["label"].to_numpy()))

    def train_on(self, codes: Tensor, label: Tensor) -> None:
        """Make one shuffled pass. `codes` is [rows, slots], and counts from 0 in each field."""
        for rows in torch.randperm(len(label)).split(BATCH_SIZE):
            self.optimizer.zero_grad()
            self.loss(self.embedded(codes[rows]), label[rows], next(self.light)).backward()
            self.optimizer.step()

    def embedded(self, codes: Tensor) -> Tensor:
        widths = list(self.layout.widths)
        indices = torch.cat([field.flatten() for field in codes.split(widths, 1)])
        lengths = torch.tensor(widths).repeat_interleave(len(codes))
        return self.tables(indices, pad(lengths.cumsum(0), (1, 0)))

    @torch.no_grad()
    def logits(self, codes: Tensor) -> Tensor:
        return self.dense.logit(self.embedded(codes) * self.dense.z_mask)
