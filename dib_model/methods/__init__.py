"""A method is an objective over a backbone's outputs. Each module here names one, as `METHOD`."""
