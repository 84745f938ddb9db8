"""`spark-submit jobs/abtest.py --conf FILE --arm COLUMN` does what `dib abtest` does."""

import sys

from pipelines.cli import main

main(["abtest", *sys.argv[1:]])
