"""Checks a config against the first rows of its files, with the code that a run would use."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from dib_serving.kinds import KINDS
from pipelines.config import Config
from pipelines.io.frames import union
from pipelines.io.names import CONTEXT, mentioned_columns, optional, stored
from pipelines.io.sources.file import File
from pipelines.io.sources.listing import list_files
from pipelines.io.sources.reading import require_text
from pipelines.io.sources.roles import with_role
from pipelines.io.sources.table import FILE, Table
from pipelines.io.sources.values import identifier, is_rounded_id
from pipelines.runtime.errors import DibError
from pipelines.stages.features.declared import column_fields
from pipelines.stages.features.dimensions import (
    ROLE_ALIASES,
    Lookup,
    open_dimensions,
    read_dimension,
)
from pipelines.stages.features.joins import check_dimension_rows, require_a_match, same_key
from pipelines.stages.features.values import check_values, typed
from pipelines.stages.ingest.index import list_log
from pipelines.stages.ingest.parsing import (
    IMPRESSIONS,
    NUMERIC_ROLES,
    is_optional,
    open_log,
    parse,
    role_key,
    roles_of,
    source_of,
    with_single_items,
)
from pipelines.stages.outcomes import stage as outcomes
from pipelines.stages.recommend import stage as recommend
from pipelines.stages.recommend.candidates import read_candidates, read_popularity
from pipelines.stages.recommend.item_rules import check_rules
from pipelines.stages.train import stage as train
from pipelines.tools.onboarding.attention import differences
from pipelines.tools.onboarding.findings import Findings
from pipelines.tools.onboarding.init import ANY_DAY
from pipelines.tools.onboarding.row_checks import (
    check_dropped_rows,
    check_positions,
    refuse_mixed_stream,
)
from pipelines.tools.onboarding.sample import first_rows_of_each, spread

LOG_FILES, LOG_ROWS, DIMENSION_ROWS = 3, 20_000, 200_000
# Clicks can be matched only against all impressions, so two logs up to this size are read whole.
WHOLE_FILES, WHOLE_BYTES, WHOLE_ROWS = 500, 100 * 10**6, 500_000


def check_data(spark: SparkSession, config: Config, findings: Findings) -> None:
    """Check the logs, the fields, the dimensions and the inputs of `recommend`, in that order.

    Results go to `findings`. A check is skipped if the rows that it needs could not be read.
    """
    files: dict[str, list[File]] = {}
    with findings.of("log files") as remarks:
        files = list_log(config)
        remarks.append(f"{sum(map(len, files.values())):,}")
    columns, events, is_whole = set[str](), None, True
    parsed: dict[str, DataFrame] = {}
    for log_name, log_files in files.items():
        with findings.of(log_name) as remarks:
            tables, is_read_whole = first_rows(spark, config, log_name, log_files)
            is_whole &= is_read_whole
            if log_name == IMPRESSIONS:
                columns = {stored(name) for table in tables for name in table.text}
            if has_roles(tables, config, log_name, findings):
                rows = union([parse(t, config.log, log_name, ANY_DAY).rows for t in tables])
                rows = rows.localCheckpoint()
                garbled = {row[0] for row in rows.where("_is_garbled").select(FILE).collect()}
                suspect = [file for file in log_files if file.name in garbled]
                require_text(spark, source_of(config.log, log_name), suspect)
                check_log(rows, config, log_name, findings, remarks)
                parsed[log_name] = rows
    if IMPRESSIONS in parsed:
        with findings.of("the log's rows"):
            events = check_dropped_rows(parsed, is_whole, config.log, findings)
            refuse_mixed_stream(events, config.log)
    check_fields(spark, config, columns, events, findings)
    if events and config.log.position:
        with findings.of("attention"):
            if config.log.label or is_whole:
                check_contexts(events, config, findings)
            check_positions(events, findings)
    if columns and outcomes.applies(config):
        with findings.of("outcomes"):
            outcomes.check_columns(config, columns)
            train.depends_on(config, ())
            for name, outcome in config.outcomes.items():
                if outcome.log:
                    list_files(outcome.log, f"outcomes.{name}.log")
    with findings.of("recommend"):
        recommend.depends_on(config, ())
        if columns:
            check_rules(spark, config, columns)
        if candidates := config.recommend.candidates:
            read_candidates(spark, candidates, config.warehouse)
        if popularity := config.recommend.popularity:
            read_popularity(spark, popularity)


def first_rows(
    spark: SparkSession, config: Config, log_name: str, files: list[File]
) -> tuple[list[Table], bool]:
    """Return the first rows of one log's files, and whether they are known to be all its rows.

    `log_name` says whether it is the log of impressions or that of clicks.
    """
    is_small = len(files) <= WHOLE_FILES and sum(file.size for file in files) <= WHOLE_BYTES
    if tries_whole := bool(config.log.clicks) and is_small:
        tables = first_rows_of_each(open_log(spark, config.log, log_name, files), WHOLE_ROWS)
    else:
        opened = (
            open_log(spark, config.log, log_name, [file]) for file in spread(files, LOG_FILES)
        )
        tables = first_rows_of_each(
            [table for file_tables in opened for table in file_tables], LOG_ROWS
        )
    if not tables:
        raise DibError(f"{files[0].url} has no rows")
    return tables, tries_whole and all(t.frame.count() < WHOLE_ROWS // len(tables) for t in tables)


def has_roles(tables: list[Table], config: Config, log_name: str, findings: Findings) -> bool:
    """Report the roles that cannot be read from `tables`, and return whether the required ones can.

    An optional role is reported only if it can be read from none of the tables.
    """
    is_readable, roles, single_item_tables = True, roles_of(config.log, log_name), list(tables)
    with suppress(DibError):  # a fault in the item column is reported below
        for number, table in enumerate(tables):
            single_item_tables[number], roles, _ = with_single_items(table, config.log, log_name)
    for name, role in roles.items():
        errors = []
        for table, single_item_table in zip(tables, single_item_tables, strict=True):
            try:
                with_role(
                    table if role == roles.get("item") else single_item_table,
                    role_key(log_name, name),
                    role,
                    name in NUMERIC_ROLES,
                )
            except DibError as error:
                errors.append(str(error))
        if len(errors) > (len(tables) - 1 if is_optional(name) else 0):
            findings.problem(log_name, errors[0])
            is_readable &= is_optional(name)
    return is_readable


def check_log(
    rows: DataFrame, config: Config, log_name: str, findings: Findings, remarks: list[str]
) -> None:
    """Report too many bad rows, or a log without clicks. Remark on a log that has only clicks."""
    example = F.min(F.concat_ws(", ", FILE, "_example"))
    counts = rows.groupBy("_reason").agg(F.count("*"), F.sum("label"), example).collect()
    total = sum(row[1] for row in counts)
    bad = [(count, bad_example) for reason, count, _, bad_example in counts if reason]
    remarks.append(f"{total:,} rows read, {sum(count for count, _ in bad):,} of them bad")
    if not total:
        raise DibError("the files have no rows")
    if sum(count for count, _ in bad) > config.log.max_rejected_share * total:
        for count, bad_example in sorted(bad, reverse=True):
            findings.problem(log_name, f"{count:,} of {total:,} rows are bad, as in {bad_example}")
    for _, count, clicks, _ in (row for row in counts if not row[0] and row[2] is not None):
        message = f"all {count:,} rows that were read have label {int(bool(clicks))}"
        if not clicks:
            findings.problem(log_name, f"{message}; check log.label ({config.log.label})")
        elif clicks == count:
            remarks.append(f"{message}, so non-clicks will be sampled")


def check_contexts(events: DataFrame, config: Config, findings: Findings) -> None:
    """Advise adding to `log.context` each categorical field of the log that changes attention."""
    context_columns = {
        stored(name) for role in config.log.context for name in mentioned_columns(role)
    }
    fields = [name for name, kind in column_fields(config) if KINDS[kind].is_one_token]
    names = [name for name in fields if name in events.columns and name not in context_columns]
    rows = events.select("label", "position", optional(events, CONTEXT).alias(CONTEXT), *names)
    reasons: dict[str, str] = {}
    # Each context is tested apart, or a field that merely correlates with one would be named too.
    for _, context_rows in rows.toArrow().to_pandas().groupby(CONTEXT, dropna=False):
        reasons |= differences(context_rows, names, context_rows.label, context_rows.position)
    for name, reason in reasons.items():
        findings.advise("attention", f"by {name}, {reason}; add it to log.context")


def check_fields(
    spark: SparkSession,
    config: Config,
    columns: set[str],
    events: DataFrame | None,
    findings: Findings,
) -> None:
    """Check that the dimensions can be read and joined, and that the fields' values are valid.

    `columns` are the log's columns. `events` are its good rows, or None if they could not be read.
    """
    for number, dimension in enumerate(config.dimensions):
        with findings.of(where := f"dimensions.{number}") as remarks:
            read_dimension(spark, dimension, list_files(dimension, where), where, ())
            remarks.append(dimension.origin)
    if not columns:
        return
    if events:
        with findings.of("the log's values"):
            check_values(events, columns, config, config.log.origin)
            refuse_rounded_ids(events, categorical_among(columns, config), config.log.origin)
    lookups = []
    with findings.of("fields"):
        lookups = open_dimensions(spark, config, columns, partial(findings.problem, "fields"))
    for lookup in lookups:
        with findings.of(f"the rows of {lookup.settings.origin}") as remarks:
            rows = lookup.frame.limit(DIMENSION_ROWS).localCheckpoint()
            check_dimension_rows(replace(lookup, frame=rows))
            check_values(rows, lookup.columns, config, lookup.settings.origin)
            names = [*lookup.key, *categorical_among(lookup.columns, config)]
            refuse_rounded_ids(rows, names, lookup.settings.origin)
            key = [n if n in columns else ROLE_ALIASES.get(n, n) for n in lookup.log_key]
            if events and set(key) <= set(events.columns):
                keyed = typed(events, key, config)
                remarks.append(check_keys(keyed, replace(lookup, log_key=key), config))


def categorical_among(names: Collection[str], config: Config) -> list[str]:
    """Return the `names` that the config declares as fields with one categorical value a row."""
    return [
        name for name, kind in column_fields(config) if KINDS[kind].is_one_token and name in names
    ]


def refuse_rounded_ids(rows: DataFrame, names: list[str], path: str) -> None:
    """Refuse a column among `names` if over 1% of its values are floats that have lost digits."""
    if not names:
        return
    cells = rows.select(F.posexplode(F.array(*names)).alias("column", "text"))
    rounded = F.when(is_rounded_id(identifier(F.col("text"))), F.col("text"))
    counts = cells.groupBy("column").agg(F.count("text"), F.count(rounded), F.min(rounded))
    for number, filled, rounded_count, example in sorted(counts.collect()):
        if rounded_count > filled / 100:
            name = "the key" if names[number][0] == "_" else names[number]
            raise DibError(
                f"{path}: {name} has floats that have lost digits, such as {example}, so "
                "different ids may have merged; save ids as text or as whole numbers"
            )


def check_keys(events: DataFrame, lookup: Lookup, config: Config) -> str:
    """Return a remark on how many events have a key that the dimension lacks. Refuse too many."""
    keyed = events.select(lookup.log_key).dropna()
    keys = lookup.frame.select(lookup.key)
    total, unmatched = keyed.count(), keyed.join(keys, same_key(keyed, lookup), "left_anti").count()
    if unmatched == total:
        require_a_match(events, keys, lookup)
    message = f"{unmatched:,} of {total:,} rows of the log have a key that it lacks"
    limit = config.audit.max_unmatched_keys
    if unmatched > limit * total:
        raise DibError(
            f"{lookup.settings.origin}: {message}, more than audit.max_unmatched_keys ({limit:g}) "
            "allows; check key and log_key"
        )
    return message
