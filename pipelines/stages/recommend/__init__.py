"""The recommend stage writes each user's best items to `recommendations`.

It uses the day's model and the events of the days before.
"""
