"""Plumbing that every layer uses: Spark, storage, secrets, the console and errors."""
