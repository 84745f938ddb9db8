"""One HTML page on a day: its log, its model, and any comparison."""
