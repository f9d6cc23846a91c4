"""BLEU-4, ROUGE-L and SPICE of answers against references, in percent."""

import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean


def bleu_4(answers: Sequence[str], references: Sequence[str]) -> float:
    from sacrebleu import corpus_bleu

    return round(corpus_bleu(list(answers), [list(references)]).score, 2)


def rouge_l(answers: Sequence[str], references: Sequence[str]) -> float:
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(["rougeL"])
    scores = [scorer.score(*pair)["rougeL"].fmeasure for pair in zip(references, answers, strict=True)]
    return round(100 * fmean(scores), 2)


def spice(answers: Sequence[str], references: Sequence[str]) -> tuple[float | None, str | None]:
    """The score, or else why it is unavailable. pycocoevalcap would download a missing parser unasked."""
    if not (package := find_spec("pycocoevalcap")):
        return None, "pycocoevalcap is not installed"
    folders = package.submodule_search_locations or ()
    if not any(Path(folder, "spice/lib/stanford-corenlp-3.6.0.jar").is_file() for folder in folders):
        fetch = "python -m pycocoevalcap.spice.get_stanford_models"
        return None, f"its parser is missing; fetch it with `{fetch}`"
    if not shutil.which("java"):
        return None, "Java is not installed"
    from pycocoevalcap.spice.spice import Spice

    truths, given = ({number: [text] for number, text in enumerate(texts)} for texts in (references, answers))
    try:
        with redirect_stdout(sys.stderr):
            return round(100 * float(Spice().compute_score(truths, given)[0]), 2), None
    except (subprocess.CalledProcessError, OSError):
        return None, "its Java program failed, as it does on versions after Java 8"
