"""Replacing the folder of an auditor that is in service."""

import gc
import shutil
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import httpx
import pytest
from helpers import make_run
from servers import service, wait_until

from forewarn import Auditor, RemoteAuditor
from forewarn.auditor.folder import Settings, read_settings, untrained_settings, write_settings
from forewarn.service import swapping
from forewarn.service.processes import listening
from forewarn.service.served import ServedAuditor

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

LEARNED = Path(__file__).parents[1] / "stored/v1/learned"
STEPS = make_run().steps


def own_scorer(folder, answer="0.2", threshold=0.5):
    folder.mkdir(exist_ok=True)
    code = f"class Mine:\n    version = 1\n\n    def score(self, run):\n        return {answer}\n"
    (folder / "mine.py").write_text(code)
    write_settings(folder, Settings(scorer="code", code="mine.py:Mine", threshold=threshold))
    return folder


@pytest.fixture
def follow(monkeypatch):
    """Gives the auditor in service, and a function that looks at the folder until it has settled."""
    monkeypatch.setattr(swapping, "LOOK_SECONDS", 0)

    def following(folder, load=None):
        served = ServedAuditor(Auditor.load(folder))
        load = load or partial(Auditor.load, folder)
        follower = swapping.Follower(folder, load, served, swapping._stamps(folder))
        return served, lambda: [follower.look() for _ in range(3)]

    return following


@pytest.mark.parametrize("workers", ["1", "2"])
def test_no_call_is_lost_and_each_names_the_auditor_that_judged_it(tmp_path, workers):
    old, new = own_scorer(tmp_path / "auditor"), own_scorer(tmp_path / "new", "0.9")
    risks, swapped = {Auditor.load(old).version: 0.2, (latest := Auditor.load(new).version): 0.9}, set()
    with (
        listening("serve", "--model", str(old), "--workers", workers) as (port, _),
        ThreadPoolExecutor() as pool,
    ):
        url, began = f"http://127.0.0.1:{port}", threading.Barrier(3)

        def team(name):
            remote = RemoteAuditor(url)
            verdicts = [remote.judge("t", STEPS)]
            began.wait(60)
            wait_until(lambda: verdicts.append(remote.judge("t", STEPS)) or verdicts[-1].version == latest)
            swapped.add(name)
            return {verdict.version: verdict.risk for verdict in verdicts}, {own.status for own in verdicts}

        teams = [pool.submit(team, name) for name in range(2)]
        began.wait(60)
        old.rename(tmp_path / "replaced")
        new.rename(old)
        assert [team.result() for team in teams] == [(risks, {"continue", "alarm"})] * 2
        wait_until(lambda: f'swaps_total{{result="done"}} {workers}' in httpx.get(f"{url}/metrics").text)
        assert f'auditor_info{{version="{latest}"}} 1.0' in httpx.get(f"{url}/metrics").text
        assert httpx.get(f"{url}/healthz").json()["version"] == latest


def cut(path):
    path.write_bytes(path.read_bytes()[:100])


def other_trees(folder):
    (folder / "learned.json").write_text((folder / "learned.json").read_text() + "\n")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: cut(folder / "forewarn.json"), "forewarn.json"),
        (lambda folder: cut(folder / "learned.json"), "learned.json"),
        (lambda folder: (folder / "learned.json").unlink(), "learned.json"),
        (other_trees, "written for other trees"),
        (lambda folder: own_scorer(folder, "1 / 0"), "cannot judge a test step"),
    ],
)
def test_a_damaged_folder_is_refused_once_and_taken_when_it_is_mended(
    tmp_path, follow, caplog, damage, cause
):
    served, look = follow(folder := shutil.copytree(LEARNED, tmp_path / "auditor"))
    before, lower = served.judge("t", STEPS), read_settings(str(folder)).model_copy(update={"threshold": 0})
    write_settings(folder, lower)
    damage(folder)
    look()
    assert served.swaps == {"done": 0, "refused": 1} and cause in caplog.text
    assert (after := served.judge("t", STEPS), after.version) == (before, before.version)
    shutil.copy(LEARNED / "learned.json", folder)
    write_settings(folder, lower)
    look()
    assert served.judge("t", STEPS).alarm and not before.alarm


def test_a_scorer_that_never_could_judge_the_test_step_is_still_replaced(tmp_path, follow):
    served, look = follow(folder := own_scorer(tmp_path / "auditor", "{'t': 0.2}[run.task]"))
    own_scorer(folder, "{'t': 0.9}[run.task]")
    look()
    assert served.judge("t", STEPS).risk == 0.9


def test_new_weights_wait_for_their_settings(tmp_path, follow):
    served, look = follow(folder := own_scorer(tmp_path / "auditor"))
    shutil.copy(own_scorer(tmp_path / "new", "0.9") / "mine.py", folder)
    look()
    (folder / "forewarn.json").unlink()
    look()
    assert (served.judge("t", STEPS).risk, served.swaps) == (0.2, {"done": 0, "refused": 0})
    shutil.copy(tmp_path / "new/forewarn.json", folder)
    look()
    assert served.judge("t", STEPS).risk == 0.9


def test_the_old_auditor_serves_through_a_slow_load_and_one_that_was_overtaken_is_dropped(tmp_path, follow):
    loading, go_on = threading.Event(), threading.Event()

    def slowly():
        loaded = Auditor.load(folder)
        loading.set()
        return go_on.wait(60) and loaded

    served, look = follow(folder := own_scorer(tmp_path / "auditor"), slowly)
    own_scorer(folder, "0.6")
    with service(served) as url, ThreadPoolExecutor() as pool:
        looking = pool.submit(look)
        loading.wait(60)
        assert RemoteAuditor(url).judge("t", STEPS).risk == 0.2
        own_scorer(folder, "0.75")
        go_on.set()
        looking.result()
        look()
        assert (RemoteAuditor(url).judge("t", STEPS).risk, served.swaps["done"]) == (0.75, 1)


def test_a_new_threshold_keeps_the_scorer_and_its_cache_and_a_new_scorer_frees_them(tmp_path, follow):
    served, look = follow(folder := shutil.copytree(LEARNED, tmp_path / "auditor"))
    scorer = weakref.ref(served.now.auditor.scorer)
    write_settings(folder, read_settings(str(folder)).model_copy(update={"threshold": 0}))
    look()
    assert served.now.auditor.scorer is scorer() and served.is_quick and served.judge("t", STEPS).alarm
    gc.freeze()
    try:
        own_scorer(folder)
        look()
    finally:
        gc.unfreeze()
    assert scorer() is None and not served.is_quick


def test_a_language_model_is_swapped_and_its_counts_of_tokens_go_on(tmp_path, follow, tiny_model):
    folder = shutil.copytree(tiny_model, tmp_path / "auditor")
    write_settings(folder, settings := untrained_settings(str(folder), "stream"))
    served, look = follow(folder)
    first, counted = served.judge("t", STEPS, reasons=False), served.tokens()
    write_settings(folder, settings.model_copy(update={"prompt_version": 1}))
    look()
    assert served.tokens() == counted and served.swaps["done"] == 1
    second = served.judge("t", STEPS, reasons=False)
    assert second.version != first.version and second.risk is not None
    assert served.tokens()["uncached"] > counted["uncached"] > 0
