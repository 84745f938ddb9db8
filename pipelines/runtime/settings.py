"""The base class of the config's sections, and the types of value that they share."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
)

from pipelines.runtime.days import MAX_DAYS

NAME_PART = r"[\w-]+|`[^`/$]+`"


def locate(path: str, info: ValidationInfo) -> str:
    """Make a local path absolute, starting from the config file's folder.

    A `file://` URL counts as a local path. Any other URL only loses its trailing slashes.
    """
    path = path.removeprefix("file://")
    if path.startswith("hdfs:///"):
        raise ValueError("name HDFS's host or name service too, as in hdfs://namenode/folder")
    if "://" in path:
        return path.rstrip("/")
    folder = (info.context or {}).get("folder", ".")
    return os.path.abspath(Path(folder, Path(path).expanduser()))


def checked_name(name: str) -> str:
    """Refuse what is not the name of a table or a schema, such as `shop.impressions`."""
    if not re.fullmatch(rf"(?:{NAME_PART})(?:\.(?:{NAME_PART}))*", name):
        raise ValueError("this must be a name in Spark's catalog, such as shop.impressions")
    return name


def quoted(name: str) -> str:
    """Return a checked name as SQL, with each of its parts in backticks."""
    return ".".join(f"`{part.strip('`')}`" for part in re.findall(NAME_PART, name))


def spark_text(value: Any) -> Any:
    """Spell a boolean as Spark's options do, `true` or `false`. Other values are unchanged."""
    return str(value).lower() if isinstance(value, bool) else value


Text = Annotated[str, Field(min_length=1)]
Location = Annotated[Text, AfterValidator(locate)]
CatalogName = Annotated[Text, AfterValidator(checked_name)]
Names = Annotated[list[Text], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
Key = Annotated[Names, Field(min_length=1)]
Options = dict[str, Annotated[str, BeforeValidator(spark_text)]]
Days = Annotated[int, Field(ge=1, le=MAX_DAYS)]


class Section(BaseModel):
    """A part of the config. It is immutable, and refuses unknown keys, infinities and NaN."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )
