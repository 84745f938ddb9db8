"""Tuning and comparing models. Nothing here touches `models`, `predictions` or `metrics`."""
