"""Boundary pairs. The same as `forewarn data pairs`."""

from forewarn.cli import launch

if __name__ == "__main__":
    launch("data", "pairs")
