"""`spark-submit jobs/train.py --conf FILE --date D` does what `dib train` does."""

import sys

from pipelines.cli import main

main(["train", *sys.argv[1:]])
