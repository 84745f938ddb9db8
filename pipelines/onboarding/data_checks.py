"""A config against the first rows of its files, through the code that a run would use."""

from dataclasses import replace
from functools import partial

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.errors import DibError
from pipelines.features.declared import column_fields
from pipelines.features.dimensions import ROLE_ALIASES, open_dimensions, read_dimension
from pipelines.features.joins import check_rows, require_a_match
from pipelines.features.kinds import check_values, typed
from pipelines.ingest.index import list_log
from pipelines.ingest.parsing import (
    IMPRESSIONS,
    NUMERIC_ROLES,
    is_optional,
    open_log,
    parse,
    role_key,
    roles_of,
)
from pipelines.names import CONTEXT, mentioned, optional, stored
from pipelines.onboarding.attention import differences
from pipelines.onboarding.findings import Findings
from pipelines.onboarding.init import ANY_DAY
from pipelines.onboarding.sample import beginnings, spread
from pipelines.recommend import job as recommend
from pipelines.recommend.candidates import read_candidates, read_popularity
from pipelines.sources.listing import File, list_files
from pipelines.sources.reading import FILE, Table, union
from pipelines.sources.roles import with_role

LOG_FILES, LOG_ROWS, DIMENSION_ROWS = 3, 20_000, 200_000


def check_data(spark: SparkSession, config: Config, findings: Findings) -> None:
    files: dict[str, list[File]] = {}
    with findings.of("log files") as remarks:
        files = list_log(config)
        remarks.append(f"{sum(map(len, files.values())):,}")
    columns, events = set[str](), None
    for side, listed in files.items():
        with findings.of(side) as remarks:
            each = (open_log(spark, config.log, side, [file]) for file in spread(listed, LOG_FILES))
            tables = beginnings([table for own in each for table in own], LOG_ROWS)
            if not tables:
                raise DibError(f"{listed[0].url} has no rows")
            if side == IMPRESSIONS:
                columns = {stored(name) for table in tables for name in table.text}
            if has_roles(tables, config, side, findings):
                rows = union([parse(t, config.log, side, ANY_DAY).rows for t in tables])
                good = check_log(rows.localCheckpoint(), config, side, findings, remarks)
                events = good if side == IMPRESSIONS else events
    check_fields(spark, config, columns, events, findings)
    if events and config.log.position and config.log.label:
        with findings.of("attention"):
            check_contexts(events, config, findings)
    with findings.of("recommend"):
        recommend.depends_on(config, ())
        if candidates := config.recommend.candidates:
            read_candidates(spark, candidates)
        if popularity := config.recommend.popularity:
            read_popularity(spark, popularity)


def has_roles(tables: list[Table], config: Config, side: str, findings: Findings) -> bool:
    """Whether those are there that rows cannot be read without."""
    is_readable = True
    for name, role in roles_of(config.log, side).items():
        errors = []
        for table in tables:
            try:
                with_role(table, role_key(side, name), role, name in NUMERIC_ROLES)
            except DibError as error:
                errors.append(str(error))
        if len(errors) > (len(tables) - 1 if is_optional(name) else 0):
            findings.problem(side, errors[0])
            is_readable &= is_optional(name)
    return is_readable


def check_log(
    rows: DataFrame, config: Config, side: str, findings: Findings, remarks: list[str]
) -> DataFrame:
    """Returns the good rows."""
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
    return rows.where("_reason IS NULL")


def check_contexts(events: DataFrame, config: Config, findings: Findings) -> None:
    """Advise on the log's own categorical fields that `log.context` lacks."""
    given = {stored(name) for role in config.log.context for name in mentioned(role)}
    fields = [name for name, kind in column_fields(config) if kind == "categorical"]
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
    lookups = []
    with findings.of("fields"):
        lookups = open_dimensions(spark, config, columns, partial(findings.problem, "fields"))
    for lookup in lookups:
        with findings.of(f"the rows of {lookup.settings.path}"):
            rows = lookup.frame.limit(DIMENSION_ROWS).localCheckpoint()
            check_rows(replace(lookup, frame=rows))
            check_values(rows, lookup.columns, config, lookup.settings.path)
            key = [n if n in columns else ROLE_ALIASES.get(n, n) for n in lookup.log_key]
            if events and set(key) <= set(events.columns) and rows.count() < DIMENSION_ROWS:
                require_a_match(typed(events, key, config), rows, replace(lookup, log_key=key))
