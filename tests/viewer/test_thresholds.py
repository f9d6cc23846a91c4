from viewed import write_evaluation

from forewarn import Run, Step
from forewarn.auditor.calibration import calibrated
from forewarn.auditor.folder import Settings
from forewarn.base.files.storage import write_json
from forewarn.service.viewer.library import Library


def test_a_run_is_shown_with_the_threshold_of_its_domain(tmp_path):
    steps = [Step(agent="a", content="Hi")]
    domains = ["shell"] * 20 + ["desk"] * 400
    runs = [
        Run(
            id=str(n),
            task=f"Task {n}",
            domain=own,
            steps=steps,
            meta={"system": own},
        )
        for n, own in enumerate(domains)
    ]
    risks = [[0.8 if own == "shell" else 0.1] for own in domains]
    settings = calibrated(Settings(), runs, risks, 0.05, "expected")
    folder = write_evaluation(tmp_path / "eval", [runs[0], runs[-1]])
    write_json(folder / "metrics.json", settings.model_dump(include={"threshold", "calibration"}))

    def shown(threshold):
        items = Library([folder], tmp_path / "out", threshold).items.values()
        return [item.audits[0].threshold for item in items]

    assert settings.threshold == 0.1 and shown(None) == [0.8, 0.1]
    assert shown(0.5) == [0.5, 0.5]
