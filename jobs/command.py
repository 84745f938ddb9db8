"""`spark-submit jobs/command.py COMMAND ...` does what `dib COMMAND ...` does."""

from pipelines.cli import main

main()
