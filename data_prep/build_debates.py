"""Labelled debates for the judge. The same as `forewarn data debates`."""

from forewarn.cli import launch

if __name__ == "__main__":
    launch("data", "debates")
