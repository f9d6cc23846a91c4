"""Learning again into a folder: whether the new auditor may take the old one's place, and the exchange."""

import warnings
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from forewarn.auditor import Auditor
from forewarn.auditor.calibration import is_far_above
from forewarn.base.errors import InputError
from forewarn.evaluation.metrics import difference, summarise
from forewarn.evaluation.predictions import Prediction, predict
from forewarn.evaluation.rates import at_rate, in_words, plain_counts
from forewarn.runs import Run
from forewarn.scorers.learned.scorer import RULES_FILE

AUDITOR, REPLACED, REJECTED = "auditor", "replaced", "rejected"
_RESULTS = (AUDITOR, "test.jsonl", "predictions.jsonl", "metrics.json", "report.html")
# Correcting false alarms costs a few catches, and its gain is on tasks that the comparison leaves out.
_CATCHES_KEPT = 0.9


def tasks_seen(auditor: Auditor | None, runs: Sequence[Run]) -> set[str]:
    """The tasks of which the auditor trained on at least one run."""
    trained = set(auditor.settings.training_tasks if auditor else ())
    return {run.task_key for run in runs if not trained.isdisjoint((run.task_hash, run.group_hash))}


def compared(new: Auditor, folder: Path, test: Sequence[Run], has_rules: bool) -> tuple[bool, list[str]]:
    """Whether `new` is clearly worse than the auditor in `folder`, and the counts that say so."""
    notes = ["The old auditor has rules of your own, and the new one has none; give --rules to keep them."]
    notes *= (folder / RULES_FILE).is_file() and not has_rules
    with warnings.catch_warnings():
        # They would be about the old auditor, and read as if they were about the new one.
        warnings.simplefilter("ignore")
        try:
            old = Auditor.load(folder)
        except (InputError, ImportError) as cause:
            return False, [f"The old auditor does not load, so the two are not compared: {cause}.", *notes]
        seen = tasks_seen(old, test)
        if not (runs := [run for run in test if run.task_key not in seen]):
            return False, ["The old auditor learned from every test task, so it is not compared.", *notes]
        # At one rate if it can be, or asking for fewer false alarms would look like a loss.
        held = old.settings.calibration
        new = new.with_settings((held and at_rate(new.settings, held.far)) or new.settings)
        before, after = ([predict(auditor, run) for run in runs] for auditor in (old, new))
    rates = [own.settings.calibration.far if own.settings.calibration else 0 for own in (old, new)]
    return _is_clearly_worse(after, before, rates[1]), [
        f"Neither auditor saw {len({run.task_key for run in runs}):,} of the test tasks. On those:",
        in_words(plain_counts(before), f"The old one, set to {100 * rates[0]:g}%,"),
        in_words(plain_counts(after), f"The new one, set to {100 * rates[1]:g}%,"),
        *notes,
    ]


def _is_clearly_worse(new: Sequence[Prediction], old: Sequence[Prediction], far: float) -> bool:
    gains, after, before = difference(new, old)["intervals"], summarise(new), summarise(old)
    least, most = gains.get("alarms_on_failures", (0, 0))
    stops, stopped = (scores["alarms_on_successes"] or 0 for scores in (after, before))
    caught, caught_before = (scores["alarms_on_failures"] or 0 for scores in (after, before))
    # An auditor that stops everything, as after a change of agent, also catches everything.
    if most < 0 and caught < _CATCHES_KEPT * caught_before and stopped <= max(200 * far, stops):
        return True
    stops_more = gains.get("alarms_on_successes", (0, 0))[0] > 0
    return stops_more and least <= 0 and is_far_above(stops / 100, after["counts"]["safe_tasks"], far)


def next_folder(parent: Path) -> Path:
    return next(folder for number in count(1) if not (folder := parent / str(number)).exists())


def move_results(source: Path, target: Path, old: Path) -> None:
    """What `target` held goes to `old`. No moment has half an auditor, or one beside another's report."""
    for origin, home, names in ((target, old, _RESULTS[::-1]), (source, target, _RESULTS)):
        for name in names:
            if (origin / name).exists():
                home.mkdir(parents=True, exist_ok=True)
                (origin / name).rename(home / name)
