"""Practice runs. The same as `forewarn data simulate`."""

from forewarn.cli import launch

if __name__ == "__main__":
    launch("data", "simulate")
