"""The statistics stage turns events into the tables `item_stats` and `position_stats`.

A row dated D sums up the days before D.
"""
