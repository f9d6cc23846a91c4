"""Forewarn as it is installed, away from the checkout."""

import json
import subprocess
import zipfile

import pytest
from helpers import ROOT, run_script

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run_script("-m", "pip", "wheel", "--no-deps", "--quiet", "--wheel-dir", folder, ROOT, cwd=folder)
    (built,) = folder.glob("*.whl")
    return built


def test_the_wheel_holds_one_package_with_every_file_that_it_reads(wheel):
    names = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    sources = {path.relative_to(ROOT / "src") for path in ROOT.glob("src/**/*.*") if path.suffix != ".pyc"}
    configs = {"forewarn" / path.relative_to(ROOT) for path in ROOT.glob("configs/*/*.yaml")}
    assert names == {path.as_posix() for path in sources | configs}
    assert {name.partition("/")[0] for name in names} == {"forewarn"}


def test_the_base_install_has_no_torch_and_names_a_missing_extra(wheel, tmp_path):
    run_script("-m", "venv", "--without-pip", "base", cwd=tmp_path)
    install = ("install", "--quiet", "--no-compile", "--constraint", ROOT / "constraints.txt", wheel)
    run_script("-m", "pip", "--python", tmp_path / "base/bin/python", *install, cwd=tmp_path)
    assert not list(tmp_path.glob("base/lib/*/site-packages/torch"))

    def forewarn(*arguments):
        return subprocess.run(
            [tmp_path / "base/bin/forewarn", *arguments], cwd=tmp_path, capture_output=True, text=True
        )

    for command in (
        ["data", "simulate", "--tasks", "3"],
        ["data", "debates", "--limit", "3"],
        ["eval", "--help"],
    ):
        assert (done := forewarn(*command)).returncode == 0, done.stderr
    for command, extra in (
        (["quickstart"], "train"),
        (["learn", "runs.jsonl"], "learn"),
        (["view", "runs.jsonl"], "proxy"),
        (["eval", "router"], "vision"),
    ):
        done = forewarn(*command)
        assert done.returncode == 2 and f"pip install 'forewarn[{extra}] @ {wheel.as_uri()}'" in done.stderr


def test_the_quickstart_runs_from_the_wheel_in_an_empty_folder(wheel, tiny_overrides, tmp_path):
    zipfile.ZipFile(wheel).extractall(site := tmp_path / "site")
    code = "import sys, forewarn.cli as c; assert c.__file__.startswith(sys.argv[1]); c.main(sys.argv[2:])"
    command = ("quickstart", "--smoke", "--json", *tiny_overrides)
    done = run_script("-c", code, site, *command, cwd=tmp_path, PYTHONPATH=str(site))
    assert "exact_f1" in json.loads(done.stdout) and (tmp_path / "runs/smoke/report.html").is_file()
