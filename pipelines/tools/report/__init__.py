"""The report: one HTML page about a day's log, its model, and any comparison of methods."""
