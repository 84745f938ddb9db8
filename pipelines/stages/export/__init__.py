"""The model in service to a folder that the scorer loads."""
