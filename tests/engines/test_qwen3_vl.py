"""The `gpu` router's and the `vision` gate's requests, on a tiny Qwen3-VL with random weights."""

import base64
import io
import subprocess
import threading

import pytest
import tiny_qwen3_vl
import torch
from PIL import Image
from routers import RuleJudge, png
from servers import ScriptedServer, chat_reply
from transformers import Qwen2VLImageProcessorPil

from forewarn import Step
from forewarn.models.chat import ChatModel
from forewarn.rectifier import Gate
from forewarn.router import Router, Scene
from forewarn.router.config import TIERS, load_router_config
from forewarn.router.panel import Panel

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def on_vllm(engine, vllm_python, tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("qwen3-vl")
    subprocess.run([vllm_python, tiny_qwen3_vl.__file__, tiny_model, folder], check=True)
    options = {
        "options.served-model-name": "qwen",
        "options.limit-mm-per-prompt": {"image": 6, "video": 0},
        "options.skip-mm-profiling": True,
    }
    with engine(model=str(folder), **options) as (address, _):
        yield address


@pytest.fixture(scope="module")
def on_transformers(tiny_model):
    """The same model behind a bare chat route, for machines on which no engine starts."""
    model, tokenizer = tiny_qwen3_vl.random_qwen3_vl(tiny_model)
    to_patches, turn = Qwen2VLImageProcessorPil(**tiny_qwen3_vl.IMAGE_SETTINGS), threading.Lock()

    def answer(body):
        parts = [part for part in body["messages"][0]["content"] if "image_url" in part]
        images = [
            Image.open(io.BytesIO(base64.b64decode(part["image_url"]["url"].partition(",")[2])))
            for part in parts
        ]
        with turn:
            pixels = to_patches(images, return_tensors="pt") if images else {}
            first, *rest = tokenizer.apply_chat_template(body["messages"], tokenize=False).split(
                "<|image_pad|>"
            )
            pads = ["<|image_pad|>" * (int(grid.prod()) // 4) for grid in pixels.get("image_grid_thw", ())]
            ids = torch.tensor(
                [tokenizer.encode(first + "".join(map("".join, zip(pads, rest, strict=True))))]
            )
            kinds = (ids == model.config.image_token_id).int()
            new = model.generate(ids, **pixels, mm_token_type_ids=kinds, max_new_tokens=8)[0, ids.shape[1] :]
            usage = {"prompt_tokens": ids.shape[1], "completion_tokens": len(new)}
            return chat_reply(tokenizer.decode(new), "length") | {"usage": usage}

    with ScriptedServer(answer) as server:
        yield server.url


@pytest.fixture(params=["on_transformers", "on_vllm"])
def url(request):
    return request.getfixturevalue(request.param)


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


def test_the_tier_checks_a_message_for_the_rectifier(url, monkeypatch, request):
    send, by_pattern = ChatModel._from_server, []

    def noted(model, client, messages, max_tokens, options):
        by_pattern.append("structured_outputs" in options)
        return send(model, client, messages, max_tokens, options)

    monkeypatch.setattr(ChatModel, "_from_server", noted)
    gate = Gate.load("vision", ["model=qwen", f"base_url={url}", "top_k=2", "max_answer_tokens=16"])
    attempt = gate.review("Add 2 and 3.", [], Step(agent="solver", content="It is 6."))
    # On vLLM random weights run on in white space, and such a question is asked once more.
    most = 6 if request.node.callspec.params["url"] == "on_vllm" else 3
    assert by_pattern.count(False) == 3 and attempt.calls == len(by_pattern) <= most
    assert len(attempt.checks) == 2 and attempt.generated_tokens > 0
    assert not any("answered" in check.rationale for check in attempt.checks)
