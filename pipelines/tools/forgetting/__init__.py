"""`dib forget`, which erases users from the warehouse."""
