"""The score stage applies a model to a day's `features` and writes `predictions`."""
