"""Labels natural failures by a vote of models. The same as `forewarn data label`."""

from forewarn.cli import launch

if __name__ == "__main__":
    launch("data", "label")
