"""Opens text files with Spark's own codecs and character sets."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.errors import IllegalArgumentException
from pyspark.sql import SparkSession

from pipelines.io.sources.file import File
from pipelines.io.sources.listing import COMPRESSIONS
from pipelines.runtime.errors import DibError, describe

HEAD_CHARACTERS = 130_000  # within the csv module's limit on one cell
REPLACEMENT = "\ufffd"  # what Spark's readers put for bytes that do not decode

# The files that are known to decode, each with its encoding, since a run opens a source many times.
decoded_files: set[tuple[File, str]] = set()


def encoding_of(options: Mapping[str, str]) -> str:
    return options.get("encoding") or options.get("charset") or "UTF-8"


def has_wide_line_ends(options: Mapping[str, str]) -> bool:
    """Return whether the encoding is UTF-16 or UTF-32, in which a line break takes several bytes.

    Spark cannot split such a file into lines before it has decoded it.
    """
    return bool(re.search("utf.?(16|32)", encoding_of(options).lower()))


class TextFiles:
    """Reads text files on the driver. Unlike Spark's readers, it refuses undecodable bytes."""

    def __init__(self, spark: SparkSession, options: Mapping[str, str]) -> None:
        self.jvm: Any = spark._jvm
        self.encoding = encoding_of(options)
        self.conf = spark._jsparkSession.sessionState().newHadoopConf()
        for key, value in options.items():
            self.conf.set(key, value)
        try:
            self.charset = self.java("java.nio.charset.Charset").forName(self.encoding)
        except IllegalArgumentException:
            raise DibError(
                f"options.encoding: Java knows no {self.encoding!r}; its names are such as UTF-8, "
                "UTF-16, ISO-8859-1 and windows-1252"
            ) from None

    def java(self, name: str) -> Any:
        """Return the Java class with this full name."""
        return getattr(self.jvm, name)

    def head(self, file: File) -> str:
        """Read the start of the file, without a byte-order mark. A binary file is refused."""
        with self.opened(file) as reader:
            start = self.java("org.apache.commons.io.input.BoundedReader")(reader, HEAD_CHARACTERS)
            text = self.java("org.apache.commons.io.IOUtils").toString(start)
        if "\0" in text.partition("\n")[0]:
            raise self.not_text(file)
        return text.removeprefix("\ufeff")

    def require_decodable(self, file: File) -> None:
        """Refuse the file if any of it does not decode. A process checks each file only once."""
        if (file, self.encoding) not in decoded_files:
            with self.opened(file) as reader:
                reader.skip(2**62)
            decoded_files.add((file, self.encoding))

    @contextmanager
    def opened(self, file: File) -> Iterator[Any]:
        """Yield a Java reader of the decompressed text, and turn its failures into `DibError`s."""
        codecs = self.java("org.apache.spark.sql.execution.datasources.CodecStreams")
        path = self.java("org.apache.hadoop.fs.Path")(file.url)
        try:
            stream = codecs.createInputStream(self.conf, path)
            try:
                yield self.java("java.io.InputStreamReader")(stream, self.charset.newDecoder())
            finally:
                stream.close()
        except Py4JJavaError as error:
            if "java.nio.charset" in str(error.java_exception):
                raise self.not_text(file) from None
            raise DibError(f"cannot read {file.url}: {describe(error)}") from None

    def not_text(self, file: File) -> DibError:
        """Return the error for a file that is not text in the configured encoding."""
        return DibError(
            f"{file.url} is not {self.encoding} text; save it as UTF-8, or name its encoding, as "
            f"in `options: {{encoding: windows-1252}}`. Spark unpacks only {COMPRESSIONS}"
        )
