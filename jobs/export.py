"""`spark-submit jobs/export.py --conf FILE --date D` does what `dib export` does."""

import sys

from pipelines.cli import main

main(["export", *sys.argv[1:]])
