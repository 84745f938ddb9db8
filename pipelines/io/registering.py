"""Registers the warehouse's tables in Spark's catalog, as external tables."""

import re
from collections.abc import Mapping

from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from pipelines.io.sources.catalog import described
from pipelines.runtime.console import say
from pipelines.runtime.errors import DibError, describe
from pipelines.runtime.settings import quoted


def register(spark: SparkSession, schema: str, folders: Mapping[str, str]) -> None:
    """Create the schema and an entry for each of the tables in `folders`, where they are missing.

    A name that is taken by a table in another place is refused, and left as it is.
    """
    try:
        if not spark.catalog.databaseExists(quoted(schema)):
            spark.sql(f"CREATE SCHEMA IF NOT EXISTS {quoted(schema)}")
            if "." not in schema and spark.conf.get("spark.sql.catalogImplementation") != "hive":
                say(f"Spark has no metastore, so {schema} lasts only for this session", "warning")
        for table, folder in folders.items():
            url = folder if "://" in folder else f"file:{folder}"
            if not spark.catalog.tableExists(quoted(name := f"{schema}.`{table}`")):
                location = url.replace("\\", "\\\\").replace("'", "\\'")
                spark.sql(
                    f"CREATE TABLE IF NOT EXISTS {quoted(name)} USING delta LOCATION '{location}'"
                )
            elif place_of(other := described(spark, name).get("Location", "")) != place_of(url):
                raise DibError(
                    f"catalog: {schema}.{table} is another table, at {other or 'no path'}; drop "
                    "it, or name another schema"
                )
    except (AnalysisException, Py4JJavaError) as error:
        raise DibError(
            f"catalog: cannot register tables in {schema}; is its catalog set up under `spark`? "
            f"{describe(error)}"
        ) from None


def place_of(url: str) -> str:
    """Return the same text for each way of spelling a folder's URL."""
    return re.sub("^s3a:", "s3:", re.sub("^file:/+", "/", url)).rstrip("/")
