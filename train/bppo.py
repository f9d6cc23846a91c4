"""Stage 1 of an auditor's training: boundary-pair preference optimisation (BPPO).

The model learns to say "continue" just before a run's decisive error, and to raise an alarm at it.

    accelerate launch train/bppo.py --config real data.path=logs.jsonl

It is the same as `forewarn train bppo`, and `--help` lists its options.
Code: src/forewarn/training/bppo/train.py, and its loss in trainer.py
Manual: docs/reference/training.md
"""

from forewarn.cli import launch

if __name__ == "__main__":
    launch("train", "bppo")
