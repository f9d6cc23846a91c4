"""Scorers that prompt a language model: the `stream` and `think` formats, and hosted chat models."""
