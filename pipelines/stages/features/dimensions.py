"""Dimension tables, as their files have them."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from datetime import date

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.io.frames import union
from pipelines.io.names import slug, stored
from pipelines.io.sources.listing import File, list_files
from pipelines.io.sources.reading import read_tables
from pipelines.io.sources.roles import with_role
from pipelines.io.sources.table import FILE, MALFORMED
from pipelines.io.sources.values import identifier, moment
from pipelines.runtime.errors import DibError, suggest
from pipelines.stages.features.declared import resolve, source_columns
from pipelines.stages.features.settings import Dimension

# Where no source has a column of such a name, the name means the role.
ROLE_ALIASES = {"log_user_id": "user_id", "log_item_id": "item_id"}


@dataclass(frozen=True)
class Lookup:
    """`frame` has `_key_0`..., `_from` (the first day that a row holds for) and `columns`."""

    settings: Dimension
    frame: DataFrame
    log_key: list[str]
    columns: list[str]
    files: list[File]

    @property
    def key(self) -> list[str]:
        return [f"_key_{i}" for i in range(len(self.log_key))]

    @property
    def is_dated(self) -> bool:
        return bool(self.settings.snapshot_date or self.settings.valid_from)


def fail(message: str) -> None:
    raise DibError(message)


def open_dimensions(
    spark: SparkSession,
    config: Config,
    log_columns: Collection[str],
    refuse: Callable[[str], None] = fail,
) -> list[Lookup]:
    """The dimensions in order, each with the columns that fields or later dimensions need.

    Refuses a name that no source has, or that two have.
    """
    log_keys = [[resolve(config, n) for n in d.log_key or d.key] for d in config.dimensions]
    wanted = source_columns(config).union(*log_keys)
    origins = dict.fromkeys([*log_columns, "user_id", "item_id"], "the log")
    lookups = []
    for number, (dimension, log_key) in enumerate(zip(config.dimensions, log_keys, strict=True)):
        where = f"dimensions.{number}"
        for problem in lacking(log_key, origins):
            refuse(f"{where}: the log has no column {problem}; or set log_key")
        files = list_files(dimension, where)
        frame = read_dimension(spark, dimension, files, where, wanted)
        offered = [name for name in frame.columns if name[0] != "_"]
        for name in wanted.intersection(offered, origins):
            refuse(
                f"{name} is a column of both {origins[name]} and {dimension.path}; "
                f"set {where}.prefix to tell them apart"
            )
        origins |= dict.fromkeys(offered, dimension.path)
        columns = sorted(wanted.intersection(offered))
        lookups.append(Lookup(dimension, frame, log_key, columns, files))
    for problem in lacking(source_columns(config), origins):
        refuse(f"fields: no log or dimension has the column {problem}")
    return lookups


def lacking(names: Collection[str], known: Collection[str]) -> Iterator[str]:
    for name in sorted(set(names) - {*known, *ROLE_ALIASES}):
        yield f"{name!r}; {suggest(name, known)}"


def read_dimension(
    spark: SparkSession,
    dimension: Dimension,
    files: list[File],
    where: str,
    wanted: Collection[str],
) -> DataFrame:
    dated_by = dimension.snapshot_date or dimension.valid_from
    own = {slug(name) for name in [*dimension.key, dated_by] if name}
    frames = []
    for table in read_tables(spark, dimension, files, {*own, *wanted}):
        working = {"_from": F.lit(date(1900, 1, 1)), "_at": F.lit(0)}
        for number, name in enumerate(dimension.key):
            table, text = with_role(table, f"{where}.key.{number}", name)
            working[f"_key_{number}"] = identifier(text)
        if dated_by:
            table, text = with_role(table, f"{where}.date", dated_by)
            at = moment(identifier(text), dimension.time_format)
            # A snapshot may hold what happened on its own day, and so may a change made during one.
            later = F.lit(bool(dimension.snapshot_date)) | (at > F.date_trunc("day", at))
            working |= {
                "_from": F.date_add(F.to_date(at), later.cast("int")),
                "_at": at,
                "_date": text,
            }
        theirs = {stored(dimension.prefix + n): t for n, t in table.text.items() if n not in own}
        named = (value.alias(name) for name, value in (working | theirs).items())
        frames.append(table.frame.select(*named, FILE, MALFORMED))
    if not frames:
        raise DibError(f"{where}.path: {dimension.path} has no rows")
    return union(frames)
