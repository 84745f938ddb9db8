"""Encoding with Spark ML, and scoring with `predict_batch_udf` over the masked full model."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.feature import QuantileDiscretizer, StringIndexer
from pyspark.ml.functions import predict_batch_udf
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import FloatType

from dib_model.batch import OTHER, Layout
from dib_serving.encoder import Field
from pipelines.stages.train.settings import Train


def fit(rows: DataFrame, fields: Collection[Field], settings: Train) -> PipelineModel:
    """One stage of each kind takes all its columns in one pass."""

    def columns(kind: str) -> dict[str, Any]:
        names = [field.name for field in fields if field.kind == kind]
        outputs = [f"{name}_code" for name in names]
        return {"inputCols": names, "outputCols": outputs, "handleInvalid": "keep"}

    indexer = StringIndexer(**columns("categorical"))
    bins = QuantileDiscretizer(numBuckets=settings.bins, relativeError=0.01, **columns("numeric"))
    return Pipeline(stages=[indexer, bins]).fit(rows)


def codes(fields: Collection[Field]) -> list[Column]:
    return [F.col(f"{field.name}_code").cast("int") for field in fields]


def sizes(encoder: Any, fields: Collection[Field], settings: Train) -> list[int]:
    indexer = encoder.stages[0]
    known = dict(zip(indexer.getInputCols(), map(len, indexer.labelsArray), strict=True))
    return [known.get(field.name, settings.bins) + 1 for field in fields]


def scorer(field_sizes: list[int], settings: Train) -> Callable[..., Column]:
    """From an array of codes to a score."""
    count = len(field_sizes)
    layout = Layout(tuple(field_sizes), (1,) * count, (OTHER,) * count)

    def load() -> Callable[[NDArray], NDArray]:
        import torch

        from benchmarks.masked import masked_dib

        torch.set_num_threads(1)
        table = torch.nn.Embedding(layout.offsets[-1], settings.dim)
        model, offsets = masked_dib(settings, layout), np.array(layout.offsets[:-1], np.int32)

        @torch.inference_mode()
        def predict(ids: NDArray) -> NDArray:
            x = table(torch.from_numpy(ids + offsets)).flatten(1)
            return model.logit(x * model.z_mask).sigmoid().numpy()

        return predict

    return predict_batch_udf(
        load, return_type=FloatType(), batch_size=512, input_tensor_shapes=[[count]]
    )
