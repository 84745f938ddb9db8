"""The Spark side of dib. `nightly.py` reads top to bottom as a nightly run."""

import warnings

# Rows pass between Spark and Python as Arrow tables, so PySpark's pandas code is never used.
warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
