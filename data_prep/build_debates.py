"""Make labelled debates, on which the router's judge is trained or tested.

    python data_prep/build_debates.py --limit 900 --out debates.jsonl

It is the same as `forewarn data debates`, and `--help` lists its options.
Code: src/forewarn/router/practice.py for scripted debaters, and router/training/real_debates.py for real ones
Manual: docs/reference/judge.md
"""

from forewarn.cli import launch

if __name__ == "__main__":
    launch("data", "debates")
