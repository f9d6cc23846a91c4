"""Stage 2 of an auditor's training: reward fine-tuning (GRPO), from stage 1's result.

The model is rewarded for naming the right step and agent, and a KL penalty keeps it near stage 1.

    accelerate launch train/grpo.py --config real data.path=logs.jsonl

It is the same as `forewarn train grpo`, and `--help` lists its options.
Code: src/forewarn/training/grpo/train.py, and its rewards in rewards.py and first_alarm.py
Manual: docs/reference/training.md
"""

from forewarn.cli import launch

if __name__ == "__main__":
    launch("train", "grpo")
