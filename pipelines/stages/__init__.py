"""The stages, in the order in which they run.

Each is the package of its name, whose module `stage` defines `STAGE`. The commands and the Airflow
DAG's tasks are made from this list. Airflow runs this file alone, so it must import nothing.
"""

SUMMARIES = {
    "ingest": "Read the log into `events` and `rejected`.",
    "stats": "Build `item_stats` and `position_stats`.",
    "features": "Build `features`.",
    "outcomes": "Build `outcomes`: what followed each impression besides a click.",
    "train": "Train the day's model on the days before it.",
    "score": "Score the day's events into `predictions`.",
    "entities": "Build `user_features`, `item_features` and the like, as of the start of the day.",
    "recommend": "Write each user's best items into `recommendations`. Needs no log of the day.",
    "evaluate": "Compute the day's `metrics`.",
    "export": "Write the model in service as ONNX, with its feature tables, and print its folder.",
}
# A run builds these only if it is asked for one by name, or if a later stage reads it.
ON_REQUEST = ("outcomes", "entities", "export")
