"""The hand-written pipeline's training: on the window at first, and then on each new day."""

from pathlib import Path

import pyarrow.parquet as pq
import torch
from pyspark.ml import PipelineModel
from pyspark.sql import functions as F
from torch.nn.functional import binary_cross_entropy_with_logits as entropy

from benchmarks import spark_peers
from benchmarks.hand_written.encoding import SETTINGS, as_matrix, fields_of, layout_of, with_ids
from benchmarks.hand_written.job import WINDOW, Job
from benchmarks.torchrec_peer import TorchRecStepper
from dib_model.step import LIGHT_TERMS_EVERY


def train(job: Job) -> None:
    """Validate on the last day after each epoch over the others, and end with a pass over it."""
    rows = job.read("features", -WINDOW if job.is_first else -1, -1)
    if job.is_first:
        spark_peers.fit(rows, fields_of(job), SETTINGS).save(job.path("encoder"))
    encoder, export = PipelineModel.load(job.path("encoder")), Path(job.path("export"))
    is_last = F.datediff(F.lit(job.day), "event_date") == 1
    rows = with_ids(job, encoder, rows).select("ids", "click", is_last.alias("last"))
    shuffled = rows.repartition(8).write.partitionBy("last").mode("overwrite")
    shuffled.parquet(str(export))

    layout = layout_of(job, encoder)
    stepper = TorchRecStepper(SETTINGS, layout, LIGHT_TERMS_EVERY, compiles=False)
    tables = stepper.tables.split_embedding_weights()
    if not job.is_first:
        _, saved, dense = torch.load(job.path("model.pt"), weights_only=False)
        stepper.dense.load_state_dict(dense.state_dict())
        for table, weights in zip(tables, saved.split(list(layout.sizes)), strict=True):
            table.copy_(weights)

    def read(file: Path) -> tuple[torch.Tensor, torch.Tensor]:
        table = pq.ParquetFile(file).read()
        ids = torch.from_numpy(as_matrix(table["ids"].combine_chunks()))
        return ids, torch.tensor(table["click"].to_numpy()).float()

    earlier, last = (sorted(export.glob(f"last={flag}/*.parquet")) for flag in ("false", "true"))
    for _ in range(job.epochs if job.is_first else 1):
        for file in earlier:
            stepper.train_on(*read(file))
        losses = [entropy(stepper.logits(ids), label) for ids, label in map(read, last)]
        print(f"validation log loss {torch.stack(losses).mean():.4f}")
    for file in last:
        stepper.train_on(*read(file))
    torch.save((layout, torch.cat(tables), stepper.dense), job.path("model.pt"))
