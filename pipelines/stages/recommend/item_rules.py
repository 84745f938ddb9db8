"""Evaluate the settings that read an item's columns: `where`, `caps` and the objective's terms.

The columns need not be fields. They come from the dimensions that follow from the item, as of the
lists' day, or else from the item's latest event.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from sqlglot import exp

from dib_model.batch import score_names
from pipelines.config import Config
from pipelines.io.expressions import over_columns, with_value
from pipelines.io.frames import materialize
from pipelines.io.names import mentioned_columns, stored
from pipelines.io.sources.values import identifier, number_or_flag
from pipelines.runtime import sql
from pipelines.runtime.errors import DibError, suggest
from pipelines.stages.features import declared
from pipelines.stages.features.dimensions import Lookup, open_dimensions
from pipelines.stages.features.fields import with_logged_text
from pipelines.stages.features.joins import load_dimension, with_dimension_columns, with_lookup_keys
from pipelines.stages.features.settings import Fields
from pipelines.stages.outcomes.settings import heads_of
from pipelines.stages.recommend.objective import KEY, Objective, split_objective

ITEM_KEYS = {"item_id", "log_item_id"}
IS_LISTED = "_is_listed"


def objective_of(config: Config) -> Objective | None:
    text, scores = config.recommend.objective, score_names(heads_of(config.outcomes))
    return split_objective(text, scores) if text else None


def rules_of(config: Config) -> dict[str, tuple[str, str]]:
    """Return each rule's key in the config and its SQL, by the column that it gives the items."""
    settings, objective = config.recommend, objective_of(config)
    rules = {name: (KEY, text) for name, text in objective.terms.items()} if objective else {}
    rules |= {f"_group{n}": ("recommend.caps", text) for n, text in enumerate(settings.caps)}
    if settings.where:
        sql.parse("recommend.where", settings.where)
        rules[IS_LISTED] = "recommend.where", settings.where
    return rules


def context_of(config: Config) -> dict[str, str]:
    """Return `recommend.context` by column name. Refuse a column that the model cannot read."""
    attended = {stored(name) for role in config.log.context for name in mentioned_columns(role)}
    known = declared.source_columns(config) | declared.dimension_keys(config) | attended
    known -= set(declared.IDS)
    context = {declared.resolve(config, n): value for n, value in config.recommend.context.items()}
    for name in sorted(context.keys() - known):
        raise DibError(f"recommend.context: no field is made of {name!r}; {suggest(name, known)}")
    return context


def item_lookups(spark: SparkSession, config: Config, log_columns: Collection[str]) -> list[Lookup]:
    """Open the dimensions that follow from the item, each with all the columns that it adds."""
    known, lookups = set(ITEM_KEYS), []
    for lookup in open_dimensions(spark, config, log_columns):
        if known.issuperset(lookup.log_key):
            columns = [n for n in lookup.frame.columns if n[0] != "_" and n not in known]
            lookups.append(replace(lookup, columns=columns))
            known.update(columns)
    return lookups


def resolved_rules(
    config: Config, lookups: Sequence[Lookup], log_columns: Collection[str]
) -> tuple[dict[str, tuple[str, str]], set[str]]:
    """Return `rules_of` in dib's names, and the columns that they read. Refuse an unknown one."""
    available = ITEM_KEYS.union(log_columns, *(lookup.columns for lookup in lookups))
    rules, names = {}, set[str]()
    for column, (key, text) in rules_of(config).items():
        expression, read = over_columns(key, text, partial(declared.resolve, config), available)
        rules[column], names = (key, expression), names | read
    return rules, names


def check_rules(spark: SparkSession, config: Config, log_columns: Collection[str]) -> None:
    """Refuse a rule with an unknown column or function, before any stage has run."""
    if not rules_of(config):
        return
    rules, _ = resolved_rules(config, item_lookups(spark, config, log_columns), log_columns)
    for key, text in rules.values():
        for function in sql.parse(key, text).find_all(exp.Anonymous):
            if not spark.catalog.functionExists(function.name):
                raise DibError(f"{key}: Spark has no function {function.name.lower()!r}")


def rule_values(
    items: DataFrame, config: Config, log_columns: Collection[str], scratch: str
) -> DataFrame:
    """Return `item_id` and each rule's column, given each item's latest row of `events`."""
    lookups = item_lookups(items.sparkSession, config, log_columns)
    rules, names = resolved_rules(config, lookups, log_columns)
    needed = with_lookup_keys(names, lookups)
    as_written = config.model_copy(update={"fields": Fields()})  # so no column is parsed as a field
    dimensions = [
        load_dimension(replace(lookup, columns=columns), as_written, scratch)
        for lookup in lookups
        if (columns := sorted(needed.intersection(lookup.columns)))
    ]
    logged = needed.difference({"item_id", "user_id"}, *(lookup.columns for lookup in lookups))
    rows = with_logged_text(items, sorted(logged), log_columns)
    rows, values = materialize(with_dimension_columns(rows, dimensions, names), scratch), []
    for column, (key, expression) in rules.items():
        rows, text = with_value(rows, key, expression, "the items")
        if column.startswith("_group"):  # an item with no value is a group of its own
            own = F.xxhash64("item_id", F.lit(1))
            value = F.when(identifier(text).isNull(), own).otherwise(F.xxhash64(identifier(text)))
        else:
            value = number_or_flag(text)
        rows = rows.withColumn(f"_role_rule{column}", value)
        values.append(F.col(f"_role_rule{column}").alias(column))
    return rows.select("item_id", *values)
