"""The export stage writes the model in service to a folder that the scorer loads."""
