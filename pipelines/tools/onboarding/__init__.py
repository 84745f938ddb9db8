"""From unknown files to a config that runs: `dib init` and `dib check`."""
