from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import make_run

from forewarn import Auditor


@pytest.fixture
def auditor(tiny_model):
    loaded = Auditor.load(tiny_model, max_context_tokens=400)
    loaded.settings.threshold = 1.0
    return loaded


def teams(count, steps):
    """They share a task and a first step, so each is a near miss for the others' caches."""
    return [
        make_run(texts=["start", *(f"team {team} counts {team * step}" for step in range(steps))])
        for team in range(count)
    ]


def live_risks(auditor, run):
    return [auditor.judge(run.task, run.steps[: size + 1]).risk for size in range(len(run.steps))]


def test_teams_at_once_each_get_their_own_risks_past_the_context_too(auditor):
    runs = teams(6, 30)
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda run: live_risks(auditor, run), runs))
    for run, risks in zip(runs, found, strict=True):
        audit = auditor.audit(run)
        assert audit.left_out and risks == pytest.approx(audit.risks, abs=1e-6)
    assert found[0] != pytest.approx(found[1], abs=1e-5)


def test_interleaved_teams_encode_each_token_once(auditor):
    runs = teams(3, 5)
    for size in range(1, 7):
        for run in runs:
            auditor.judge(run.task, run.steps[:size])
    one_pass = sum(len(auditor.format.prompt_ids(auditor.format.prompt_for(run, 6))) for run in runs)
    assert one_pass / 3 < auditor.model.usage.uncached_tokens <= one_pass


def test_the_prefix_cache_keeps_to_its_size(auditor):
    cache = auditor.model.prefix_cache
    cache.max_bytes = 100_000
    for run in teams(20, 5):
        live_risks(auditor, run)
        assert 0 < cache.bytes <= 100_000
