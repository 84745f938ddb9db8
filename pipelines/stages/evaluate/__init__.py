"""The evaluation stage, which measures a day's predictions and lists and writes `metrics`."""
