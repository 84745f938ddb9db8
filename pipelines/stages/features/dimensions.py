"""Open the dimension tables, and work out which of their columns the fields need."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import date

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.io.frames import union
from pipelines.io.names import slug, stored
from pipelines.io.sources.file import File
from pipelines.io.sources.listing import list_files
from pipelines.io.sources.reading import read_tables
from pipelines.io.sources.roles import with_role
from pipelines.io.sources.table import OURS
from pipelines.io.sources.values import identifier, moment
from pipelines.runtime.errors import DibError, suggest
from pipelines.stages.features.declared import resolve, source_columns
from pipelines.stages.features.settings import Dimension

# If no source has a column with one of these names, the name means the user or the item role.
ROLE_ALIASES = {"log_user_id": "user_id", "log_item_id": "item_id"}
# What to read of a dimension: some of its files, and rows that stand for the others.
Narrowed = tuple[list[File], list[DataFrame]]


@dataclass(frozen=True)
class Lookup:
    """A dimension that is opened but not yet loaded, and how to join it to the log.

    `frame` has the key as `_key_0`, `_key_1` and so on, `_from` (the first day that a row holds
    for), `_at` (the time that orders a key's versions), and `columns` as text. `log_key` names the
    events' columns that match the key.
    """

    settings: Dimension
    frame: DataFrame
    log_key: list[str]
    columns: list[str]
    files: list[File]  # all of the dimension's, whichever of them `frame` reads

    @property
    def key(self) -> list[str]:
        """Return the names of the key columns in `frame`."""
        return [f"_key_{i}" for i in range(len(self.log_key))]

    @property
    def is_dated(self) -> bool:
        return self.settings.is_dated


def fail(message: str) -> None:
    raise DibError(message)


def open_dimensions(
    spark: SparkSession,
    config: Config,
    log_columns: Collection[str],
    refuse: Callable[[str], None] = fail,
    narrow: Callable[[int, list[File]], Narrowed] = lambda number, files: (files, []),
) -> list[Lookup]:
    """Open the dimensions in order, each with the columns that fields or later dimensions need.

    A column that no source has, or that two have, is reported to `refuse`, which raises by default.
    `narrow` is given each dimension's number and files, and says what to read of it.
    """
    log_keys = [[resolve(config, n) for n in d.log_key or d.key] for d in config.dimensions]
    needed_columns = source_columns(config).union(*log_keys)
    origins = dict.fromkeys([*log_columns, "user_id", "item_id"], "the log")
    lookups = []
    for number, (dimension, log_key) in enumerate(zip(config.dimensions, log_keys, strict=True)):
        config_key = f"dimensions.{number}"
        for problem in describe_missing(log_key, origins):
            refuse(f"{config_key}: the log has no column {problem}; or set log_key")
        files = list_files(dimension, config_key)
        chosen, others = narrow(number, files)
        frame = read_dimension(spark, dimension, chosen, config_key, needed_columns, others)
        dimension_columns = [name for name in frame.columns if name[0] != "_"]
        for name in needed_columns.intersection(dimension_columns, origins):
            refuse(
                f"{name} is a column of both {origins[name]} and {dimension.origin}; "
                f"set {config_key}.prefix to tell them apart"
            )
        origins |= dict.fromkeys(dimension_columns, dimension.origin)
        columns = sorted(needed_columns.intersection(dimension_columns))
        lookups.append(Lookup(dimension, frame, log_key, columns, files))
    for problem in describe_missing(source_columns(config), origins):
        refuse(f"fields: no log or dimension has the column {problem}")
    return lookups


def describe_missing(names: Collection[str], available: Collection[str]) -> Iterator[str]:
    """Yield a message, with a suggestion, for each of `names` that is not `available`."""
    for name in sorted(set(names) - {*available, *ROLE_ALIASES}):
        yield f"{name!r}; {suggest(name, available)}"


def read_dimension(
    spark: SparkSession,
    dimension: Dimension,
    files: list[File],
    where: str,
    wanted: Collection[str],
    others: Sequence[DataFrame] = (),
) -> DataFrame:
    """Read a dimension's files into the `frame` that `Lookup` describes.

    `where` is the dimension's config key, for messages. `wanted` are the columns that the config
    uses. The other columns are returned too. `others` are rows that have been read before.
    """
    dated_by = dimension.snapshot_date or dimension.valid_from
    key_and_date = {slug(name) for name in [*dimension.key, dated_by] if name}
    frames = list(others)
    for table in read_tables(spark, dimension, files, {*key_and_date, *wanted}):
        working = {"_from": F.lit(date(1900, 1, 1)), "_at": F.lit(0)}
        for number, name in enumerate(dimension.key):
            table, text = with_role(table, f"{where}.key.{number}", name)
            working[f"_key_{number}"] = identifier(text)
        if dated_by:
            table, text = with_role(table, f"{where}.date", dated_by)
            at = moment(identifier(text), dimension.time_format)
            # A snapshot may hold what happened on its own day, and so may a change made during a
            # day. Both count from the next day, so that no event sees its own outcome.
            starts_next_day = F.lit(bool(dimension.snapshot_date)) | (at > F.date_trunc("day", at))
            working |= {
                "_from": F.date_add(F.to_date(at), starts_next_day.cast("int")),
                "_at": at,
                "_date": text,
            }
        value_columns = {
            stored(dimension.prefix + n): t for n, t in table.text.items() if n not in key_and_date
        }
        selected = (value.alias(name) for name, value in (working | value_columns).items())
        frames.append(table.frame.select(*selected, *(n for n in OURS if n in table.frame.columns)))
    if not frames:
        raise DibError(f"{where}: {dimension.origin} has no rows")
    return union(frames)
