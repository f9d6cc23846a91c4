"""The `gpu` router's and the `vision` gate's requests, on a tiny Qwen3-VL with random weights."""

import base64
import subprocess
from pathlib import Path

import pytest
from routers import RuleJudge, png

from forewarn import Step
from forewarn.rectifier import Gate
from forewarn.router import Router, Scene
from forewarn.router.config import TIERS, load_router_config
from forewarn.router.panel import Panel


@pytest.fixture(scope="module")
def url(engine, vllm_python, tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("qwen3-vl")
    subprocess.run(
        [vllm_python, Path(__file__).with_name("tiny_qwen3_vl.py"), tiny_model, folder], check=True
    )
    options = {
        "served-model-name": "qwen",
        "limit-mm-per-prompt": {"image": 6, "video": 0},
        "skip-mm-profiling": True,
    }
    with engine(model=str(folder), **{f"options.{key}": value for key, value in options.items()}) as (
        address,
        _,
    ):
        yield address


def test_six_cameras_are_debated_and_answered(url, tmp_path):
    served = [f"experts.{tier}.{setting}" for tier in TIERS for setting in ("model=qwen", f"base_url={url}")]
    config = load_router_config("gpu", [*served, "max_answer_tokens=8", "debate.rounds=1"])
    router = Router(Panel(config), RuleJudge(risk="High"), tmp_path / "traces.jsonl")

    def routed(size):
        images = [
            {"name": str(number), "data": base64.b64encode(png(size=size)).decode()} for number in range(6)
        ]
        boxes = [{"image": "4", "corners": [2, 2, 30, 30], "number": 7}]
        return router.route(Scene(images=images, boxes=boxes), "Brake?")

    small, large = routed((64, 64)), routed((256, 256))
    assert (large.status, large.e_k) == ("answered", "large")
    assert all(side.status != "missing" for side in large.rounds[0].sides)
    # One token for every 32 by 32 pixels, less a few for the box's smaller thousandths.
    assert large.costs["expert"].tokens - small.costs["expert"].tokens == pytest.approx(6 * (64 - 4), abs=8)


def test_the_tier_checks_a_message_for_the_rectifier(url):
    gate = Gate.load("vision", ["model=qwen", f"base_url={url}", "top_k=2", "max_answer_tokens=16"])
    attempt = gate.review("Add 2 and 3.", [], Step(agent="solver", content="It is 6."))
    assert (attempt.calls, len(attempt.checks)) == (3, 2) and attempt.generated_tokens > 0
    assert not any("answered" in check.rationale for check in attempt.checks)
