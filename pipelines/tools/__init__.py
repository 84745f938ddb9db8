"""The commands that no stage uses: onboarding, experiments, the report, upkeep and the demo."""
