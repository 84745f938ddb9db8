"""The Spark side of dib. `nightly.py` reads top to bottom as a nightly run."""
