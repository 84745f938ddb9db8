"""Features and a model to `predictions`."""
