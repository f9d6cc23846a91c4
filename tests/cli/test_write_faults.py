"""Commands that write, when the disk fills, they are killed or interrupted, or another writes there too."""

import json
import shutil

import pytest
from faults import FAULTS, strike
from helpers import largest_difference, weights

from forewarn import Auditor
from forewarn.base.files.storage import exclusive, exclusive_folder

pytestmark = pytest.mark.slow

CHAT, EMBED = "--model chat --base-url URL", "--embedding-model words --embedding-url URL"
COMMANDS = {
    "import": "data import in.jsonl -o out/a.jsonl",
    "simulate": "data simulate --tasks SIZE -o out/a.jsonl",
    "split": "data split in.jsonl -o out",
    "filter": "data filter in.jsonl -o out/a.jsonl",
    "inject": "data inject in.jsonl -o out/a.jsonl",
    "label": f"data label failed.jsonl {CHAT} -o out/a.jsonl",
    "pairs": "data pairs in.jsonl -o out/a.jsonl",
    "debates": "data debates --limit SIZE -o out/a.jsonl",
    "audit": "audit in.jsonl --model auditor -o out/a.jsonl",
    "eval auditor": "eval auditor in.jsonl --model auditor --out out",
    "indicators import": f"indicators import indicators.jsonl {EMBED} -o out/a.npz",
    "mine": f"indicators mine failed.jsonl {CHAT} {EMBED} -o out/a.npz",
    "rectify": f"rectify tasks.jsonl {CHAT} --mode none --turns 2 -o out/a.jsonl",
    "eval rectifier": "eval rectifier --model auditor --limit SIZE --out out",
    "debug": "debug in.jsonl --model auditor --top 1 --limit SIZE --out out",
    "route": "route scenes.jsonl --config router.yaml --traces out/a.jsonl",
    "eval router": "eval router --config router.yaml --scenes scenes.jsonl --out out",
}
# The others replace whole files, so the later one's stands, or add whole lines.
LOCKS = {
    "split": (exclusive, "out/train.jsonl"),
    "filter": (exclusive, "out/a.jsonl"),
    "audit": (exclusive, "out/a.jsonl"),
    "eval auditor": (exclusive_folder, "out"),
    "indicators import": (exclusive, "out/a.npz"),
    "mine": (exclusive, "out/a.npz"),
    "eval rectifier": (exclusive_folder, "out"),
    "debug": (exclusive_folder, "out"),
    "eval router": (exclusive_folder, "out"),
}


def results(folder):
    """Hidden drafts and `.partial` journals pass for no result."""
    files = (path for path in folder.iterdir() if path.is_file() and path.suffix != ".partial")
    return {path.name: path.read_bytes() for path in files if not path.name.startswith(".")}


def line_counts(folder):
    found = {name: data.splitlines() for name, data in results(folder).items() if name.endswith(".jsonl")}
    return {name: len([json.loads(line) for line in lines]) for name, lines in found.items()}


@pytest.mark.parametrize("command", COMMANDS)
def test_earlier_results_survive_and_the_same_command_then_works(cli, inputs, models, tmp_path, command):
    def arguments(size):
        inputs(size)
        return COMMANDS[command].replace("URL", models.url).replace("SIZE", str(size)).split()

    cli(*arguments(1))
    out, undisturbed = tmp_path / "out", tmp_path / "undisturbed"
    earlier, kept = results(out), shutil.copytree(out, tmp_path / "kept")
    # This saves the models' replies too, so that the faults strike at the output.
    cli(*(larger := arguments(3)))
    out.rename(undisturbed)
    kept.rename(out)
    for fault in FAULTS:
        strike(larger, tmp_path, fault, size=64)
        assert results(out) == earlier, fault
    if command in LOCKS:
        with LOCKS[command][0](tmp_path / LOCKS[command][1]):
            assert "another command is writing" in cli(*larger, code=2).err
        assert results(out) == earlier
    cli(*larger)
    assert results(out) != earlier and results(out).keys() == results(undisturbed).keys()
    assert line_counts(out) == line_counts(undisturbed)


def test_a_failed_calibration_keeps_the_threshold(cli, inputs, tmp_path):
    inputs(3)
    command = ["calibrate", "in.jsonl", "--model", "auditor", "--far"]
    cli(*command, "0.3")
    earlier = results(tmp_path / "auditor")
    for fault in FAULTS:
        strike([*command, "0.6"], tmp_path, fault, size=64)
        assert results(tmp_path / "auditor") == earlier
    cli(*command, "0.6")
    assert Auditor.load(tmp_path / "auditor").settings.calibration.far == 0.6


def test_a_failed_export_leaves_no_folder_and_its_draft_is_cleared(cli, inputs, tmp_path):
    command = ["export", "--model", "auditor", "-o", "out/merged"]
    for fault in FAULTS:
        strike(command, tmp_path, fault, size=20_000)
        assert not (tmp_path / "out/merged").exists()
    with exclusive(tmp_path / "out/merged"):
        assert "another command is writing" in cli(*command, code=2).err
    cli(*command)
    assert [path.name for path in (tmp_path / "out").iterdir() if path.is_dir()] == ["merged"]


def test_training_resumes_to_the_same_weights_after_every_fault(cli, tiny_overrides, tmp_path):
    command = [
        "train",
        "bppo",
        "--config",
        "smoke",
        *tiny_overrides,
        "bppo.save_every=1",
        "lora=null",
        "--out",
    ]
    cli(*command, "undisturbed")
    model_bytes = (tmp_path / "undisturbed/model.safetensors").stat().st_size
    # At the first file, at the weights, and at the optimiser's state.
    for fault, size in (
        ("killed", 64),
        ("interrupted", 64),
        ("full", model_bytes - 1),
        ("full", model_bytes + 1),
    ):
        strike([*command, "out", "--resume"], tmp_path, fault, size)
        assert not list((tmp_path / "out").rglob("forewarn.json"))
    with exclusive_folder(tmp_path / "out"):
        assert "another command is writing" in cli(*command, "out", "--resume", code=2).err
    cli(*command, "out", "--resume")
    assert largest_difference(weights(tmp_path / "out"), weights(tmp_path / "undisturbed")) < 1e-6
