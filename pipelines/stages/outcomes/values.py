"""Read the outcomes' values from the columns of a log."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from dib_model.batch import CLICK
from pipelines.config import Config
from pipelines.io.expressions import over_columns, with_value
from pipelines.io.sources.values import is_missing, number, number_or_flag
from pipelines.stages.outcomes.settings import Outcome, log_owner

WEIGHT = "_weight"  # the name under which `train.weight` is stored, which no outcome can have
KEPT = ("event_date", "event_id", "event_time", "_key", "_latest")
GROUPS_PER_DOUBLING = 4  # of `adjusted_for`


class Columns(NamedTuple):
    """Where the expressions of one log's outcomes are evaluated."""

    path: str
    available: Collection[str]
    rename: Callable[[str], str]

    def with_text(self, rows: DataFrame, key: str, text: str) -> tuple[DataFrame, Column]:
        """Return rows from which the value of a column or an expression can be selected as text."""
        expression, names = over_columns(key, text, self.rename, self.available)
        absent = dict.fromkeys(sorted(names - set(rows.columns)), F.lit(None).cast("string"))
        return with_value(rows.withColumns(absent), key, expression, self.path)


def in_log(config: Config, owner: str | None) -> dict[str, Outcome]:
    """Return the outcomes in the log that `owner` names, or with None in that of impressions.

    The rows' weights count among the latter, as an amount.
    """
    found = {n: o for n, o in config.outcomes.items() if log_owner(config.outcomes, n) == owner}
    if config.train.weight and not owner:
        found[WEIGHT] = Outcome(value=config.train.weight, kind="amount")
    return found


def key_of(name: str) -> str:
    return "train.weight" if name == WEIGHT else f"outcomes.{name}.value"


def value_of(text: Column, outcome: Outcome, usual: float) -> Column:
    """Read a value, which is `usual` if it is missing, and null if it is unreadable or negative."""
    value = number_or_flag(text)
    value = F.when(value.between(0, 1e12), value if outcome.kind == "amount" else F.sign(value))
    return F.when(is_missing(text), usual).otherwise(value)


def quantile_among_alike(value: Column, measure: Column) -> Column:
    """Return the share of the day's rows with a similar `measure` that have a lower `value`.

    For watch time by a video's length, this is the label of D2Q (Zhan et al., 2022).
    """
    alike = Window.partitionBy("event_date", F.floor(GROUPS_PER_DOUBLING * F.log2(measure)))
    return F.when(value.isNotNull(), F.percent_rank().over(alike.orderBy(F.asc_nulls_last(value))))


def with_values(rows: DataFrame, outcomes: Mapping[str, Outcome], columns: Columns) -> DataFrame:
    """Repeat each row for every outcome that it has, with `outcome`, `value` and its `text`.

    `value` is null where the text is unreadable. `is_orphan` marks an outcome without the one that
    it comes after, as far as the row tells.
    """
    values: dict[str | None, Column] = {CLICK: F.col("label")} if "label" in rows.columns else {}
    cells = []
    for n, (name, outcome) in enumerate(outcomes.items()):
        usual = float(name == WEIGHT)
        rows, text = columns.with_text(rows, key_of(name), outcome.value or "true")
        rows = rows.withColumn(f"_role_value{n}", value_of(text, outcome, usual))
        value = F.col(f"_role_value{n}")
        if outcome.adjusted_for:
            key = f"outcomes.{name}.adjusted_for"
            rows, measure = columns.with_text(rows, key, outcome.adjusted_for)
            rows = rows.withColumn(f"_role_value{n}", quantile_among_alike(value, number(measure)))
        values[name], is_orphan = value, values.get(outcome.after, F.lit(1)) == 0
        parts = {"outcome": F.lit(name), "value": value, "text": text, "is_orphan": is_orphan}
        cell = F.struct(*(part.alias(part_name) for part_name, part in parts.items()))
        cells.append(F.when(~value.eqNullSafe(usual), cell))
    kept = (name for name in rows.columns if name in KEPT)
    return rows.select(*kept, F.inline(F.array_compact(F.array(*cells))))
