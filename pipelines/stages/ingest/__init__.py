"""The ingest stage turns the logs into the tables `events` and `rejected`."""
