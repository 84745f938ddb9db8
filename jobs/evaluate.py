"""`spark-submit jobs/evaluate.py --conf FILE --date D` does what `dib evaluate` does."""

import sys

from pipelines.cli import main

main(["evaluate", *sys.argv[1:]])
