"""The `dib` command. Spark and torch are imported only once a command needs them."""

import sys
import traceback
from collections.abc import Sequence

import typer

from pipelines.cli import experiments, onboarding, operations, results, stages
from pipelines.runtime.console import SPARK_LOG, say
from pipelines.runtime.errors import DibError, describe
from pipelines.runtime.secrets import redact

app = typer.Typer(
    help="Debiased recommendation on Spark: click logs in, unbiased scores and metrics out.",
    epilog="With DIB_LOG_FORMAT=json in the environment, each line of progress is a JSON object.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for commands in (onboarding, stages, results, operations, experiments):
    app.add_typer(commands.app)


def main(arguments: Sequence[str] | None = None) -> None:
    """Any failure ends in one line and a non-zero exit."""
    details = None
    try:
        app(arguments)
    except DibError as error:
        say(describe(error), "error")
        sys.exit(1)
    except Exception as error:
        SPARK_LOG.touch()
        details = SPARK_LOG.read_text(errors="replace") + traceback.format_exc()
        say(f"{describe(error)} (details in {SPARK_LOG})", "error")
        sys.exit(1)
    finally:
        # Spark still writes to the old file, so the kept one is another.
        SPARK_LOG.unlink(missing_ok=True)
        if details:
            SPARK_LOG.touch(0o600)
            SPARK_LOG.write_text(redact(details))
