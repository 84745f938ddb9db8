"""Lists for a log that has no users: each impression gets one, made from its own fields."""

from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from dib_model.batch import OTHER
from pipelines.config import Config
from pipelines.engine.ledger import total_rows
from pipelines.engine.stage import Inputs, Workspace
from pipelines.stages.audit.sampling import is_sampled
from pipelines.stages.recommend.audience import with_no_history
from pipelines.stages.recommend.lists import top_k
from pipelines.stages.recommend.stage import audience_of, list_rules
from pipelines.stages.train.registry import require_fields
from pipelines.stages.train.store import load_encoder

MAX_PAIRS, MAX_ITEMS = 20_000_000, 20_000


def applies(config: Config) -> bool:
    """Return whether the config asks for lists although the log has no user column."""
    return bool(config.recommend.k and not config.log.user)


def lists_by_row(config: Config, inputs: Inputs, workspace: Workspace) -> DataFrame | None:
    """Make lists for a sample of the day's rows, with the `event_id` as `user_id`.

    The sample is small enough that about `MAX_PAIRS` pairs are scored. Return None if there are no
    items, or over `MAX_ITEMS`.
    """
    day, item_count = inputs.day, total_rows(inputs.records["stats"])
    if not 0 < item_count <= MAX_ITEMS:
        return None
    model, list_count = require_fields(config, inputs.model), MAX_PAIRS // item_count
    folder, row_count = model.folder(config.warehouse), inputs.records["features"][day].rows
    rows = inputs.table("features").where(is_sampled({day: row_count}, list_count))
    fields = load_encoder(folder).names(OTHER)
    users = with_no_history(rows.select(F.col("event_id").alias("user_id"), *fields))
    audience = audience_of(config, inputs, workspace, folder)
    audience = replace(audience, users=users, size=min(list_count, row_count))
    policies = {folder: {model.model_id: config.recommend}}
    rules = list_rules(config, folder, day)
    return top_k(audience, policies, config.recommend.k, workspace.scratch, rules=rules)
