"""Summarise how the log's rows were chosen and shown, in the form that a model takes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from dib_model.batch import LogTotals
from dib_serving.encoder import Encoder
from pipelines.io.names import CONTEXT, RANKER_SCORE, SHUFFLED, optional
from pipelines.stages.ingest.events import lot
from pipelines.stages.stats.curves import capped
from pipelines.stages.stats.settings import Stats

MAX_CONTEXTS, LEAST_CONTEXT_ROWS = 1000, 20  # rarer contexts share one attention curve
SCORE_QUANTILES, SCORE_SAMPLE_ROWS = 200, 50_000


def cell_totals(rows: DataFrame, settings: Stats, *keys: str) -> pd.DataFrame:
    """Count the rows for each combination of `keys`, `place` (the capped position) and `context`.

    The counts are `rows`, `clicks`, `random` (uniform or shuffled rows) and `after_click` (rows
    with a click above them in their slate).
    """
    cell = capped(settings).alias("place"), optional(rows, CONTEXT).alias("context")
    is_random = F.col("uniform") | optional(rows, SHUFFLED)
    totals = rows.groupBy(*keys, *cell).agg(
        F.count("*").alias("rows"),
        F.sum("label").alias("clicks"),
        F.count_if(is_random).alias("random"),
        F.sum("_after_click").alias("after_click"),
    )
    return totals.toArrow().to_pandas()


def common_contexts(rows: DataFrame) -> list[str]:
    """Return the contexts that have enough rows to get an attention curve of their own."""
    if CONTEXT not in rows.columns:
        return []
    counts = rows.dropna(subset=[CONTEXT]).groupBy(CONTEXT).count()
    common = counts.where(F.col("count") >= LEAST_CONTEXT_ROWS).orderBy(F.desc("count"), CONTEXT)
    return sorted(row[0] for row in common.take(MAX_CONTEXTS))


def score_quantiles(rows: DataFrame, count: int) -> list[float]:
    """Return quantiles of `log.ranker_score`, from a sample of the `count` rows.

    The model uses only the scores' order, so their scale and their tails do not matter. The list is
    empty if the log has no such score, or it never varies.
    """
    if RANKER_SCORE not in rows.columns:
        return []
    is_drawn = lot("ranker_score") < SCORE_SAMPLE_ROWS / count
    sample = rows.where(is_drawn).select(RANKER_SCORE).dropna().toArrow()[0].to_numpy()
    if len(np.unique(sample)) < 2:
        return []
    return np.quantile(sample, np.linspace(0, 1, SCORE_QUANTILES), method="lower").tolist()


def log_totals(cells: pd.DataFrame, encoder: Encoder, examination: Sequence[float]) -> LogTotals:
    """Arrange the counts from `cell_totals` by the encoder's context and position codes.

    `examination` has a value for each of the encoder's positions.
    """
    layout = encoder.layout
    context = encoder.context_codes(pa.array(cells.context, pa.string()))
    position = encoder.position_codes(pa.array(cells.place, pa.int64()))

    def table(name: str) -> list[list[float]]:
        counts = np.zeros((layout.contexts, layout.positions))
        np.add.at(counts, (context, position), cells[name])
        return counts.tolist()

    return LogTotals(
        clicks=int(cells.clicks.sum()),
        shown=table("rows"),
        after_click=table("after_click"),
        examination=[1.0, *examination],
        has_random_rows=bool(cells.random.any()),
    )
