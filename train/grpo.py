"""Stage 2, for `accelerate launch`. The same as `forewarn train grpo`."""

from forewarn.cli import launch

if __name__ == "__main__":
    launch("train", "grpo")
