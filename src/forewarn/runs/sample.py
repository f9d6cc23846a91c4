"""The runs that ship with Forewarn: a real help-desk agent's, made by examples/helpdesk/study.py."""

from pathlib import Path

from forewarn.base.progress import log

SAMPLE_DOMAIN = "helpdesk"
SAMPLE_FILE = Path(__file__).with_name("helpdesk.jsonl.gz")


def sample_sources() -> list[str]:
    """What a command reads when it is given no file."""
    log.info("No file is given, so this reads the sample: a small model's runs at a help desk.")
    return [str(SAMPLE_FILE)]
