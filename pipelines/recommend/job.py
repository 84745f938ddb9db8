"""The top-K stage."""

from datetime import date

from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.features import job as features
from pipelines.ledger import Outcome
from pipelines.recommend.audience import audience
from pipelines.recommend.lists import top_k
from pipelines.sources.listing import list_files
from pipelines.stage import Job
from pipelines.tables import on_days
from pipelines.train.job import model_folder, model_id
from pipelines.train.store import load_encoder


def applies(config: Config) -> bool:
    return bool(config.log.user and config.recommend.k)


def reads(config: Config) -> dict[str, tuple[int, int]]:
    """What the day's features would, less the day's own log."""
    for_features = features.reads(config)
    first = min(for_features["ingest"][0], -config.train.window_days)
    return {"ingest": (first, -1), "stats": for_features.get("stats", (0, 0)), "train": (0, 0)}


def depends_on(config: Config) -> object:
    given = {name: getattr(config.recommend, name) for name in ("candidates", "popularity")}
    files = [list_files(source, f"recommend.{name}") for name, source in given.items() if source]
    return config.recommend, files


def build(job: Job) -> dict[date, Outcome]:
    settings = job.config.recommend
    for day in job.days:
        name = model_id(day, job.inputs["train"][day])
        folder = model_folder(job.warehouse, name)
        people = audience(job, day, load_encoder(folder))
        lists = top_k(people, {folder: {name: settings}}, settings.k)
        job.warehouse.replace(
            "recommendations", lists.select(F.lit(day).alias("event_date"), "*"), on_days([day])
        )
    counted = job.warehouse.count_by_day("recommendations", job.days)
    read = job.ledger.rows_out("ingest", job.inputs["ingest"])
    return {day: Outcome(read, rows) for day, rows in counted.items()}
