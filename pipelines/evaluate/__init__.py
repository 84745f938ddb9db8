"""Predictions to `metrics`."""
