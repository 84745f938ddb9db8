"""A simulated log whose true relevance is known, and the demo that runs on it."""
