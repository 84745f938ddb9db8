"""Earlier days to `user_features`, `item_features` and the tables of other keys."""
