"""Reading users' files, and reading and writing the warehouse."""
