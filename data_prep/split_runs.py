"""Splits by task. The same as `forewarn data split`."""

from forewarn.cli import launch

if __name__ == "__main__":
    launch("data", "split")
