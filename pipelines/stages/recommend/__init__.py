"""A model and the days before to `recommendations`: each user's best items."""
