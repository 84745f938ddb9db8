"""`spark-submit jobs/stats.py --conf FILE --date D` does what `dib stats` does."""

import sys

from pipelines.cli import main

main(["stats", *sys.argv[1:]])
