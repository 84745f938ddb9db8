"""`spark-submit jobs/run.py --conf FILE --date D` does what `dib run` does."""

import sys

from pipelines.cli import main

main(["run", *sys.argv[1:]])
