"""The top-K stage."""

from collections.abc import Sequence
from datetime import date

from pyspark.sql import functions as F

from pipelines.audit.publishing import publish_lists
from pipelines.config import Config
from pipelines.console import say
from pipelines.errors import DibError
from pipelines.features import job as features
from pipelines.ledger import Outcome
from pipelines.recommend.audience import audience
from pipelines.recommend.lists import top_k
from pipelines.sources.listing import list_files
from pipelines.stage import Job
from pipelines.train.registry import serving
from pipelines.train.store import load_encoder

MANY_PAIRS = 10**9  # a few minutes of one core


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
    settings, day = job.config.recommend, job.day
    model, folder = serving(job)
    people = audience(job, day, load_encoder(folder))
    pairs = people.size * len(people.items)
    if pairs > MANY_PAIRS and "_offered" not in people.users.columns:
        say(f"  Scoring {pairs:.1e} pairs; recommend.candidates makes that fewer")
    lists = top_k(people, {folder: {model.model_id: settings}}, settings.length)
    rows = publish_lists(job, lists.select(F.lit(day).alias("event_date"), "*"))
    read = job.ledger.rows_out("ingest", job.inputs["ingest"])
    return {day: Outcome(read, rows, model_id=model.model_id)}
