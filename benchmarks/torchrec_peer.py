"""DIB as a TorchRec user would write it: fused tables, three masked passes, `torch.compile`."""

import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation
from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
    ComputeDevice,
    SplitTableBatchedEmbeddingBagsCodegen,
)
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torchrec.modules.crossnet import CrossNet, LowRankCrossNet
from torchrec.modules.mlp import MLP

from dib_model.batch import Batch, Layout
from dib_model.settings import Settings


class MaskedDib(nn.Module):
    z_mask: Tensor

    def __init__(self, settings: Settings, fields: int) -> None:
        super().__init__()
        self.settings = settings
        width, layers, rank = fields * settings.dim, settings.cross_layers, settings.cross_rank
        self.cross = LowRankCrossNet(width, layers, rank) if rank else CrossNet(width, layers)
        self.deep = MLP(width, list(settings.mlp))
        self.out = nn.Linear(width + settings.mlp[-1], 1)
        is_z = torch.arange(settings.dim) < settings.dim * settings.z_share
        self.register_buffer("z_mask", is_z.float().repeat(fields))

    def forward(self, x: Tensor, label: Tensor) -> Tensor:
        def entropy(x: Tensor) -> Tensor:
            logit = self.out(torch.cat([self.cross(x), self.deep(x)], 1))
            return cross_entropy(logit.squeeze(1), label)

        gamma, alpha, beta = self.settings.gamma, self.settings.alpha, self.settings.beta
        z = x * self.z_mask
        return (
            (1 - gamma) * entropy(z)
            - (gamma - alpha) * entropy(x - z).clamp(max=1)
            + gamma * entropy(x)
            + beta * z.square().sum(1).mean()
        )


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
        dense = MaskedDib(settings, len(layout.sizes))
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
