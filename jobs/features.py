"""`spark-submit jobs/features.py --conf FILE --date D` does what `dib features` does."""

import sys

from pipelines.cli import main

main(["features", *sys.argv[1:]])
