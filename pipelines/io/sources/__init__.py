"""Reading users' files: logs and dimension tables."""
