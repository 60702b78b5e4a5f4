"""The settings file: its model and its one loader."""
