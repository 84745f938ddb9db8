"""`bench quality`: how well the default ranks, beside plain training and boosted trees."""
