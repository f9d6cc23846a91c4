"""How practice agents phrase things. The `unseen` wording shares no line or agent name with `seen`."""

from functools import cache
from importlib.resources import files
from typing import Literal

import yaml

Wording = Literal["seen", "unseen"]


@cache
def phrasebook(wording: Wording) -> dict[str, list[str]]:
    entries = yaml.safe_load(files(__package__).joinpath("wording.yaml").read_text(encoding="utf-8"))
    return {key: choices[wording] for key, choices in entries.items()}
