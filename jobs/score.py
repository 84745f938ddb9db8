"""`spark-submit jobs/score.py --conf FILE --date D` does what `dib score` does."""

import sys

from pipelines.cli import main

main(["score", *sys.argv[1:]])
