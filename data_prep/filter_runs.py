"""Keeps verified safe runs. The same as `forewarn data filter`."""

from forewarn.cli import launch

if __name__ == "__main__":
    launch("data", "filter")
