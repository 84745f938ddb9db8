"""The outcomes stage. Each outcome is stored under the day on which it happened, not that of its
impression, so a late one restates no earlier day."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.engine.stage import Inputs, Output, Stage, Workspace
from pipelines.io.expressions import over_columns
from pipelines.io.frames import materialize, on_days, union
from pipelines.io.names import stored
from pipelines.io.sources.values import identifier
from pipelines.runtime.console import say
from pipelines.runtime.errors import DibError
from pipelines.stages.features.declared import resolve
from pipelines.stages.ingest.limits import FEW
from pipelines.stages.ingest.parsing import click_keys
from pipelines.stages.outcomes.logs import OutcomeLogs, attributed, meanings, wait_days
from pipelines.stages.outcomes.settings import follows_click
from pipelines.stages.outcomes.values import WEIGHT, Columns, in_log, key_of, with_values

SCHEMA = (
    "event_date date, shown_date date, event_id string, outcome string, value double, "
    "shown_time timestamp, outcome_time timestamp"
)
MAX_ORPHAN_SHARE, LEAST_JUDGED_ROWS = 0.2, 50


def applies(config: Config) -> bool:
    return bool(config.outcomes or config.train.weight)


def depends_on(config: Config, dimensions: Sequence[int]) -> object:
    """Return the settings that decide the values. A log's path is not among them."""
    ignored = {"log": {"path", "table", "max_unmatched_share"}}
    outcomes = {name: each.model_dump(exclude=ignored) for name, each in config.outcomes.items()}
    return outcomes, config.train.weight


def event_columns_of(config: Config, log_columns: Collection[str]) -> Columns:
    return Columns(
        config.log.origin, {*log_columns, "user_id", "item_id"}, partial(resolve, config)
    )


def check_columns(config: Config, log_columns: Collection[str]) -> None:
    """Refuse an outcome in the log of impressions that is no expression over its columns."""
    _, available, rename = event_columns_of(config, log_columns)
    for name, outcome in in_log(config, None).items():
        for text in filter(None, (outcome.value, outcome.adjusted_for)):
            over_columns(key_of(name), text, rename, available)


def build(config: Config, inputs: Inputs, workspace: Workspace) -> Output:
    """Return a row for each outcome that happened on the days. Most impressions have none."""
    logs: OutcomeLogs = inputs.outcome_logs
    empty = workspace.spark.createDataFrame([], SCHEMA)
    no_faults = {"text": F.lit(""), "is_orphan": F.lit(False)}
    parts = [empty.withColumns(no_faults)]
    if outcomes := in_log(config, None):
        events = inputs.table("events").where(on_days(inputs.days))
        rows = with_values(events, outcomes, event_columns_of(config, inputs.source.columns))
        rows = rows.withColumnRenamed("event_time", "shown_time")
        parts.append(rows.withColumn("shown_date", F.col("event_date")))
    for owner in logs.indexes:
        parts += from_own_log(config, inputs, workspace, owner)
    rows = materialize(union(parts), workspace.scratch)
    check_values(rows, config)
    rows = rows.dropna(subset=["event_id", "value"]).select(empty.columns)
    built = inputs.records["outcomes"]
    # The rows of a renamed or removed outcome stay, since its log may no longer have them.
    if any(record.details["sources"] for record in built.values()):
        earlier = inputs.table("outcomes").where(F.col("outcome_time").isNotNull())
        rows = union([rows, earlier.where(~F.col("outcome").isin(list(config.outcomes)))])
    return Output(
        {"outcomes": rows}, {d: {"sources": logs.contents(built, d)} for d in inputs.days}
    )


def from_own_log(
    config: Config, inputs: Inputs, workspace: Workspace, owner: str
) -> Iterator[DataFrame]:
    """Yield the outcomes in the log that `owner` names. A day that it has lost keeps its own."""
    logs, built = inputs.outcome_logs, inputs.records["outcomes"]
    outcomes, index = in_log(config, owner), logs.indexes[owner]
    rotated = {day for day in inputs.days if logs.is_rotated(owner, day, built.get(day))}
    for day in sorted(rotated):
        recorded = built[day].details["sources"][owner]["meanings"]
        for name, meaning in meanings(config, owner).items():
            if recorded.get(name, meaning) != meaning:
                raise DibError(
                    f"outcomes.{name} had another value or kind on {day}, whose files are gone; "
                    "give it a new name"
                )
    if rotated:
        stored_rows = inputs.table("outcomes").where(on_days(rotated))
        yield stored_rows.where(F.col("outcome").isin(*outcomes))
    if (rows := logs.rows(workspace.spark, owner, inputs.days.keys() - rotated)) is None:
        return
    settings, entries = index.config.log.clicks, index.entries.values()
    columns = Columns(
        settings.origin, {name for entry in entries for name in entry.columns}, stored
    )
    rows = with_values(rows.drop("label"), outcomes, columns)

    events, keys = inputs.table("events"), []
    roles = {config.log.id: "event_id", config.log.user: "user_id", config.log.item: "item_id"}
    logged = event_columns_of(config, inputs.source.columns)
    for n, name in enumerate(click_keys(index.config.log)):
        text = F.col(roles.get(name, "event_id"))
        if name not in roles:
            events, text = logged.with_text(events, f"outcomes.{owner}.log.key.{n}", name)
        keys.append(identifier(text))
    events = events.withColumns({"_key": F.array(*keys), "_since": F.col("event_time")})
    if follows_click(config.outcomes, owner):
        events = events.where("label = 1").withColumn("_since", F.coalesce("click_time", "_since"))
    rows = attributed(rows, events, settings)
    yield rows.withColumnRenamed("event_time", "outcome_time").drop("_key", "_latest")


def check_values(rows: DataFrame, config: Config) -> None:
    """Say how many of each outcome there are. Refuse too many that cannot be right."""
    example = F.when(F.col("value").isNull(), F.substring("text", 1, 80))
    counts = rows.groupBy("outcome").agg(
        F.count("*"),
        *map(F.count_if, (F.isnull("event_id"), F.col("is_orphan"))),
        F.count(example),
        F.min(example),
    )
    for name, total, unmatched, orphans, bad, text in sorted(counts.collect()):
        outcome = config.outcomes.get(name)
        if bad > max(FEW, config.log.max_rejected_share * total):
            raise DibError(
                f"{key_of(name)}: {bad:,} values, such as {text!r}, are neither yes or no nor "
                "numbers of 0 or more; it may be an expression, such as greatest(paid, 0)"
            )
        if outcome and orphans > MAX_ORPHAN_SHARE * max(total, LEAST_JUDGED_ROWS):
            raise DibError(
                f"outcomes.{name}: {orphans:,} of {total:,} come with no {outcome.after}, so they "
                "do not come after it; mend `after`, or leave it out"
            )
        log = outcome.log if outcome and total >= LEAST_JUDGED_ROWS else None
        if log and unmatched > log.max_unmatched_share * total:
            raise DibError(
                f"outcomes.{name}.log: {unmatched:,} of {total:,} rows match no impression, more "
                "than max_unmatched_share allows; check its key, time and window_hours"
            )
        if name != WEIGHT or bad:
            say(
                f"  {name.strip('_')}: {total:,} found, {unmatched:,} unmatched, {bad:,} unreadable"
            )


STAGE = Stage(
    "outcomes",
    version=1,
    writes=("outcomes",),
    reads=lambda config: {"ingest": (-wait_days(config), 0)},
    build=build,
    depends_on=depends_on,
    settings_name="the `outcomes` settings or their logs",
    applies=applies,
    needs="the config's `outcomes`, or train.weight",
    follows_events=True,
    keeps_rows=True,
)
