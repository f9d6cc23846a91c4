"""Predictions, metrics, the cheap rivals and the report."""
