"""The judge, for `accelerate launch`. The same as `forewarn train judge`."""

from forewarn.cli import launch

if __name__ == "__main__":
    launch("train", "judge")
