"""Errors, progress, deadlines, secrets, configs and safe files. Nothing here knows what a run is."""
