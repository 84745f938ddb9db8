"""The top-K stage."""

import math
from collections.abc import Sequence
from datetime import date

from pyspark.sql import functions as F

from pipelines.audit.publishing import publish_lists
from pipelines.config import Config
from pipelines.config.schema import Recommend
from pipelines.console import say
from pipelines.errors import DibError
from pipelines.features import job as features
from pipelines.features.declared import IDS
from pipelines.ledger import Outcome
from pipelines.recommend.audience import audience
from pipelines.recommend.lists import SCHEMA, top_k
from pipelines.sources.listing import list_files
from pipelines.stage import Job
from pipelines.tables import on_days
from pipelines.train.registry import serving
from pipelines.train.store import load_encoder

MAX_PAIRS_UNASKED = 10**9  # a few minutes of one core


def applies(config: Config) -> bool:
    return bool(config.log.user and config.recommend.length)


def reads(config: Config) -> dict[str, tuple[int, int]]:
    """What the day's features would, less the day's own log."""
    for_features = features.reads(config)
    first = min(for_features["ingest"][0], -config.train.window_days)
    return {"ingest": (first, -1), "stats": for_features.get("stats", (0, 0)), "train": (0, 0)}


def depends_on(config: Config, dimensions: Sequence[int]) -> object:
    is_weighted = config.recommend.popularity_weight is not None or config.train.method == "pda"
    if config.recommend.popularity and not is_weighted:
        raise DibError("recommend.popularity has no effect; set recommend.popularity_weight too")
    given = {name: getattr(config.recommend, name) for name in ("candidates", "popularity")}
    files = [list_files(source, f"recommend.{name}") for name, source in given.items() if source]
    return config.recommend, [*files, *dimensions]


def build(job: Job) -> dict[date, Outcome]:
    settings, warehouse, day = job.config.recommend, job.warehouse, job.day
    model, folder = serving(job)
    pairs = count_pairs(job, day) if settings == Recommend() else 0
    if is_skipped := pairs > MAX_PAIRS_UNASKED:
        say(f"  No lists: they would score {pairs:.1e} pairs. Set recommend.k to have them")
        lists = warehouse.spark.createDataFrame([], SCHEMA)
    else:
        people = audience(job, day, load_encoder(folder))
        lists = top_k(people, {folder: {model.model_id: settings}}, settings.length)
    rows = publish_lists(job, lists.select(F.lit(day).alias("event_date"), "*"), is_skipped)
    if not rows and not is_skipped:
        say(f"  No lists: recommend.exclude ({settings.exclude}) leaves no user any item")
    read = job.ledger.rows_out("ingest", job.inputs["ingest"])
    return {day: Outcome(read, rows, model_id=model.model_id)}


def count_pairs(job: Job, day: date) -> int:
    if job.ledger.rows_out("ingest", job.inputs["ingest"]) ** 2 <= MAX_PAIRS_UNASKED:
        return 0
    window = job.read("events", "ingest").where(on_days(job.window(day)))
    return math.prod(window.agg(*map(F.approx_count_distinct, IDS)).collect()[0])
