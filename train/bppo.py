"""Stage 1, for `accelerate launch`. The same as `forewarn train bppo`."""

from forewarn.cli import launch

if __name__ == "__main__":
    launch("train", "bppo")
