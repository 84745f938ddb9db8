"""`dib init` and `dib check`, which take a user from unknown files to a config that runs."""
