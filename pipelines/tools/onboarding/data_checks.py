"""A config against the first rows of its files, through the code that a run would use."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from dib_serving.kinds import KINDS
from pipelines.config import Config
from pipelines.io.frames import union
from pipelines.io.names import CONTEXT, mentioned, optional, stored
from pipelines.io.sources.listing import File, list_files
from pipelines.io.sources.reading import require_text
from pipelines.io.sources.roles import with_role
from pipelines.io.sources.table import FILE, Table
from pipelines.io.sources.values import identifier, is_rounded
from pipelines.runtime.errors import DibError
from pipelines.stages.features.declared import column_fields
from pipelines.stages.features.dimensions import (
    ROLE_ALIASES,
    Lookup,
    open_dimensions,
    read_dimension,
)
from pipelines.stages.features.joins import check_rows, require_a_match, same_key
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
from pipelines.stages.recommend import stage as recommend
from pipelines.stages.recommend.candidates import read_candidates, read_popularity
from pipelines.tools.onboarding.attention import differences
from pipelines.tools.onboarding.findings import Findings
from pipelines.tools.onboarding.init import ANY_DAY
from pipelines.tools.onboarding.row_checks import (
    check_left_out,
    check_positions,
    refuse_mixed_stream,
)
from pipelines.tools.onboarding.sample import beginnings, spread

LOG_FILES, LOG_ROWS, DIMENSION_ROWS = 3, 20_000, 200_000
# Clicks can be matched only against all impressions, so two logs up to this size are read whole.
WHOLE_FILES, WHOLE_BYTES, WHOLE_ROWS = 500, 100 * 10**6, 500_000


def check_data(spark: SparkSession, config: Config, findings: Findings) -> None:
    files: dict[str, list[File]] = {}
    with findings.of("log files") as remarks:
        files = list_log(config)
        remarks.append(f"{sum(map(len, files.values())):,}")
    columns, events, is_whole = set[str](), None, True
    parsed: dict[str, DataFrame] = {}
    for side, listed in files.items():
        with findings.of(side) as remarks:
            tables, is_all = first_rows(spark, config, side, listed)
            is_whole &= is_all
            if side == IMPRESSIONS:
                columns = {stored(name) for table in tables for name in table.text}
            if has_roles(tables, config, side, findings):
                rows = union([parse(t, config.log, side, ANY_DAY).rows for t in tables])
                rows = rows.localCheckpoint()
                garbled = {row[0] for row in rows.where("_is_garbled").select(FILE).collect()}
                suspect = [file for file in listed if file.name in garbled]
                require_text(spark, source_of(config.log, side), suspect)
                check_log(rows, config, side, findings, remarks)
                parsed[side] = rows
    if IMPRESSIONS in parsed:
        with findings.of("the log's rows"):
            events = check_left_out(parsed, is_whole, config.log, findings)
            refuse_mixed_stream(events, config.log)
    check_fields(spark, config, columns, events, findings)
    if events and config.log.position:
        with findings.of("attention"):
            if config.log.label or is_whole:
                check_contexts(events, config, findings)
            check_positions(events, findings)
    with findings.of("recommend"):
        recommend.depends_on(config, ())
        if candidates := config.recommend.candidates:
            read_candidates(spark, candidates)
        if popularity := config.recommend.popularity:
            read_popularity(spark, popularity)


def first_rows(
    spark: SparkSession, config: Config, side: str, files: list[File]
) -> tuple[list[Table], bool]:
    """Return the rows to check, and whether they are known to be all of the log's."""
    is_small = len(files) <= WHOLE_FILES and sum(file.size for file in files) <= WHOLE_BYTES
    if is_tried := bool(config.log.clicks) and is_small:
        tables = beginnings(open_log(spark, config.log, side, files), WHOLE_ROWS)
    else:
        each = (open_log(spark, config.log, side, [file]) for file in spread(files, LOG_FILES))
        tables = beginnings([table for own in each for table in own], LOG_ROWS)
    if not tables:
        raise DibError(f"{files[0].url} has no rows")
    return tables, is_tried and all(t.frame.count() < WHOLE_ROWS // len(tables) for t in tables)


def has_roles(tables: list[Table], config: Config, side: str, findings: Findings) -> bool:
    """Whether those are there that rows cannot be read without."""
    is_readable, roles, single = True, roles_of(config.log, side), list(tables)
    with suppress(DibError):  # the item's own fault is found below
        for number, table in enumerate(tables):
            single[number], roles, _ = with_single_items(table, config.log, side)
    for name, role in roles.items():
        errors = []
        for table, own in zip(tables, single, strict=True):
            try:
                with_role(
                    table if role == roles.get("item") else own,
                    role_key(side, name),
                    role,
                    name in NUMERIC_ROLES,
                )
            except DibError as error:
                errors.append(str(error))
        if len(errors) > (len(tables) - 1 if is_optional(name) else 0):
            findings.problem(side, errors[0])
            is_readable &= is_optional(name)
    return is_readable


def check_log(
    rows: DataFrame, config: Config, side: str, findings: Findings, remarks: list[str]
) -> None:
    """Show the bad rows, and a label that never varies."""
    example = F.min(F.concat_ws(", ", FILE, "_example"))
    counts = rows.groupBy("_reason").agg(F.count("*"), F.sum("label"), example).collect()
    total = sum(row[1] for row in counts)
    bad = [(count, told) for reason, count, _, told in counts if reason]
    remarks.append(f"{total:,} rows read, {sum(count for count, _ in bad):,} of them bad")
    if not total:
        raise DibError("the files have no rows")
    if sum(count for count, _ in bad) > config.log.max_rejected_share * total:
        for count, told in sorted(bad, reverse=True):
            findings.problem(side, f"{count:,} of {total:,} rows are bad, as in {told}")
    for _, count, clicks, _ in (row for row in counts if not row[0] and row[2] is not None):
        found = f"all {count:,} rows that were read have label {int(bool(clicks))}"
        if not clicks:
            findings.problem(side, f"{found}; check log.label ({config.log.label})")
        elif clicks == count:
            remarks.append(f"{found}, so non-clicks will be sampled")


def check_contexts(events: DataFrame, config: Config, findings: Findings) -> None:
    """Advise on the log's own categorical fields that `log.context` lacks."""
    given = {stored(name) for role in config.log.context for name in mentioned(role)}
    fields = [name for name, kind in column_fields(config) if KINDS[kind].is_one_token]
    names = [name for name in fields if name in events.columns and name not in given]
    rows = events.select("label", "position", optional(events, CONTEXT).alias(CONTEXT), *names)
    found: dict[str, str] = {}
    # Within each context, or a field that merely goes with one would be named too.
    for _, own in rows.toArrow().to_pandas().groupby(CONTEXT, dropna=False):
        found |= differences(own, names, own.label, own.position)
    for name, reason in found.items():
        findings.advise("attention", f"by {name}, {reason}; add it to log.context")


def check_fields(
    spark: SparkSession,
    config: Config,
    columns: set[str],
    events: DataFrame | None,
    findings: Findings,
) -> None:
    """`columns` are the log's, and `events` its good rows, if they could be read."""
    for number, dimension in enumerate(config.dimensions):
        with findings.of(where := f"dimensions.{number}") as remarks:
            read_dimension(spark, dimension, list_files(dimension, where), where, ())
            remarks.append(dimension.path)
    if not columns:
        return
    if events:
        with findings.of("the log's values"):
            check_values(events, columns, config, config.log.path)
            refuse_rounded_ids(events, categorical_among(columns, config), config.log.path)
    lookups = []
    with findings.of("fields"):
        lookups = open_dimensions(spark, config, columns, partial(findings.problem, "fields"))
    for lookup in lookups:
        with findings.of(f"the rows of {lookup.settings.path}") as remarks:
            rows = lookup.frame.limit(DIMENSION_ROWS).localCheckpoint()
            check_rows(replace(lookup, frame=rows))
            check_values(rows, lookup.columns, config, lookup.settings.path)
            names = [*lookup.key, *categorical_among(lookup.columns, config)]
            refuse_rounded_ids(rows, names, lookup.settings.path)
            key = [n if n in columns else ROLE_ALIASES.get(n, n) for n in lookup.log_key]
            if events and set(key) <= set(events.columns):
                keyed = typed(events, key, config)
                remarks.append(check_keys(keyed, replace(lookup, log_key=key), config))


def categorical_among(names: Collection[str], config: Config) -> list[str]:
    return [
        name for name, kind in column_fields(config) if KINDS[kind].is_one_token and name in names
    ]


def refuse_rounded_ids(rows: DataFrame, names: list[str], path: str) -> None:
    if not names:
        return
    cells = rows.select(F.posexplode(F.array(*names)).alias("column", "text"))
    rounded = F.when(is_rounded(identifier(F.col("text"))), F.col("text"))
    counts = cells.groupBy("column").agg(F.count("text"), F.count(rounded), F.min(rounded))
    for number, given, count, example in sorted(counts.collect()):
        if count > given / 100:
            name = "the key" if names[number][0] == "_" else names[number]
            raise DibError(
                f"{path}: {name} has floats that have lost digits, such as {example}, so "
                "different ids may have merged; save ids as text or as whole numbers"
            )


def check_keys(events: DataFrame, lookup: Lookup, config: Config) -> str:
    """Count the events that have a key which the dimension lacks, and refuse too many."""
    keyed = events.select(lookup.log_key).dropna()
    keys = lookup.frame.select(lookup.key)
    total, unmatched = keyed.count(), keyed.join(keys, same_key(keyed, lookup), "left_anti").count()
    if unmatched == total:
        require_a_match(events, keys, lookup)
    found = f"{unmatched:,} of {total:,} rows of the log have a key that it lacks"
    limit = config.audit.max_unmatched_keys
    if unmatched > limit * total:
        raise DibError(
            f"{lookup.settings.path}: {found}, more than audit.max_unmatched_keys ({limit:g}) "
            "allows; check key and log_key"
        )
    return found
