"""`spark-submit jobs/predict.py ...` does what `dib predict` does."""

import sys

from pipelines.cli import main

main(["predict", *sys.argv[1:]])
