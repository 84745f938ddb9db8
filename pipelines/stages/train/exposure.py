"""What the log says of how its rows were chosen and shown, as a model takes it."""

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

MAX_CONTEXTS, LEAST_CONTEXT_ROWS = 1000, 20  # rarer ones share a curve
SCORE_QUANTILES, SCORE_SAMPLE_ROWS = 200, 50_000


def cell_totals(rows: DataFrame, settings: Stats, *keys: str) -> pd.DataFrame:
    """`rows`, `clicks` and the like, by `keys`, `place` and `context`."""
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
    """Those that get attention of their own."""
    if CONTEXT not in rows.columns:
        return []
    counts = rows.dropna(subset=[CONTEXT]).groupBy(CONTEXT).count()
    common = counts.where(F.col("count") >= LEAST_CONTEXT_ROWS).orderBy(F.desc("count"), CONTEXT)
    return sorted(row[0] for row in common.take(MAX_CONTEXTS))


def score_quantiles(rows: DataFrame, count: int) -> list[float]:
    """Of `log.ranker_score`. Only its order is used, so its scale and its tails do not matter."""
    if RANKER_SCORE not in rows.columns:
        return []
    is_drawn = lot("ranker_score") < SCORE_SAMPLE_ROWS / count
    sample = rows.where(is_drawn).select(RANKER_SCORE).dropna().toArrow()[0].to_numpy()
    if len(np.unique(sample)) < 2:
        return []
    return np.quantile(sample, np.linspace(0, 1, SCORE_QUANTILES), method="lower").tolist()


def log_totals(cells: pd.DataFrame, encoder: Encoder, examination: Sequence[float]) -> LogTotals:
    """From `cell_totals`. `examination` is for each of the encoder's positions."""
    layout = encoder.layout
    context = encoder.context_codes(pa.array(cells.context, pa.string()))
    position = encoder.position_codes(pa.array(cells.place, pa.int64()))

    def table(name: str) -> list[list[float]]:
        found = np.zeros((layout.contexts, layout.positions))
        np.add.at(found, (context, position), cells[name])
        return found.tolist()

    return LogTotals(
        clicks=int(cells.clicks.sum()),
        shown=table("rows"),
        after_click=table("after_click"),
        examination=[1.0, *examination],
        has_random_rows=bool(cells.random.any()),
    )
