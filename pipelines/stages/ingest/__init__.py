"""Logs to `events` and `rejected`."""
