"""`spark-submit jobs/recommend.py --conf FILE --date D` does what `dib recommend` does."""

import sys

from pipelines.cli import main

main(["recommend", *sys.argv[1:]])
