"""Try a GPU before a long job: both stages on random weights of the 7B shape, with speed and memory.

    python train/gpu_check.py

Code: src/forewarn/training/gpu_check.py
Manual: docs/reference/training.md
"""

from typing import Annotated

from forewarn.cli import run_script
from forewarn.cli.common import print_json
from forewarn.cli.options import Overrides, option
from forewarn.training.gpu_check import gpu_check


def main(
    overrides: Overrides = None,
    tiny: Annotated[bool, option("Use a tiny model, which needs no GPU.", "--tiny")] = False,
) -> None:
    """Take a random-weight model of the 7B shape through both stages, and print speed and memory."""
    print_json(gpu_check(tiny, overrides or ()))


if __name__ == "__main__":
    run_script(main)
