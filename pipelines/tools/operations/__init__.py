"""What is done besides the nightly run: backfills, status, rollbacks and upkeep."""
