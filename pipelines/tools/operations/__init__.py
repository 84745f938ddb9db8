"""The commands that operate a warehouse: backfill, status, rollback, export and maintain."""
