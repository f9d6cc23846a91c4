"""Public data sets as runs. The same as `forewarn data import`."""

from forewarn.cli import launch

if __name__ == "__main__":
    launch("data", "import")
