"""Plans what a run needs, builds it and records it. It knows no stage by name."""
