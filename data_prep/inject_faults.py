"""Adds failed twins of safe runs. The same as `forewarn data inject`."""

from forewarn.cli import launch

if __name__ == "__main__":
    launch("data", "inject")
