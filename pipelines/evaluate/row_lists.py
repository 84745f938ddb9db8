"""Where the log has no users, a list for each impression, by its own fields."""

from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from dib_model.batch import OTHER
from pipelines.audit.sampling import is_sampled, rows_on
from pipelines.config import Config
from pipelines.recommend.audience import audience
from pipelines.recommend.lists import top_k
from pipelines.scratch import staged
from pipelines.stage import Job
from pipelines.train.registry import serving
from pipelines.train.store import load_encoder

MAX_PAIRS, MAX_ITEMS = 20_000_000, 20_000


def applies(config: Config) -> bool:
    return bool(config.recommend.length and not config.log.user)


def lists_by_row(job: Job) -> DataFrame | None:
    """For a sample of the day's rows, with the `event_id` as `user_id`."""
    items = job.ledger.rows_out("stats", [job.day])
    if not 0 < items <= MAX_ITEMS:
        return None
    (model, folder), settings, count = serving(job), job.config.recommend, MAX_PAIRS // items
    encoder, nothing = load_encoder(folder), F.array().cast("array<long>")
    rows = job.read("features", "features").where(is_sampled(job, [job.day], count))
    users = rows.select(
        F.col("event_id").alias("user_id"),
        *encoder.names(OTHER),
        *(nothing.alias(name) for name in ("_clicked", "_excluded")),
    )
    people = replace(
        audience(job, job.day, encoder), users=users, size=min(count, rows_on(job, job.day))
    )
    return staged(top_k(people, {folder: {model.model_id: settings}}, settings.length), job.scratch)
