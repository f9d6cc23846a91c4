"""Train the router's judge on debates: both stages, and then calibration.

    accelerate launch train/judge.py --out runs/judge

It is the same as `forewarn train judge`, and `--help` lists its options.
Code: src/forewarn/router/training/train.py
Manual: docs/reference/judge.md
"""

from forewarn.cli import launch

if __name__ == "__main__":
    launch("train", "judge")
