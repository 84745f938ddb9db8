"""`spark-submit jobs/check.py --conf FILE` does what `dib check` does."""

import sys

from pipelines.cli import main

main(["check", *sys.argv[1:]])
