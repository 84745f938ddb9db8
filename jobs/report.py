"""`spark-submit jobs/report.py --conf FILE --date D` does what `dib report` does."""

import sys

from pipelines.cli import main

main(["report", *sys.argv[1:]])
