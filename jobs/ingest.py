"""`spark-submit jobs/ingest.py --conf FILE --date D` does what `dib ingest` does."""

import sys

from pipelines.cli import main

main(["ingest", *sys.argv[1:]])
