"""`spark-submit jobs/forget.py --conf FILE --users FILE` does what `dib forget` does."""

import sys

from pipelines.cli import main

main(["forget", *sys.argv[1:]])
