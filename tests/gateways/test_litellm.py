"""A real LiteLLM proxy, with the guardrail config that the manual gives."""

import json
import re

import anthropic
import openai
import pytest
import yaml
from helpers import ROOT, KeywordAuditor
from note_agents import anthropic_messages, openai_chat, openai_responses
from servers import free_port, service
from stand_in import FINAL, KEY, RIGHT, TASK, Notes, StandIn, script

from forewarn.service.admission import Policy

pytestmark = [
    pytest.mark.slow,
    pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"]),
    pytest.mark.parametrize("agent", [openai_chat, openai_responses, anthropic_messages]),
]


@pytest.fixture(scope="module")
def gateway(running, tmp_path_factory):
    manual = (ROOT / "docs/reference/gateways.md").read_text()
    auditor, port = KeywordAuditor(), free_port()
    with StandIn() as upstream, service(auditor, Policy(api_key="forewarns-key")) as url:
        config = yaml.safe_load(
            re.search("```yaml\n(.*?)```", manual, re.DOTALL)[1].replace("http://127.0.0.1:8000", url)
        )
        route = {"model": "openai/m", "api_base": upstream.url, "api_key": "none"}
        config |= {
            "model_list": [{"model_name": "m", "litellm_params": route}],
            "general_settings": {"master_key": KEY},
        }
        (path := tmp_path_factory.mktemp("config") / "litellm.yaml").write_text(json.dumps(config))
        with running(
            "litellm",
            ["--config", path, "--host", "127.0.0.1", "--port", port],
            f"http://127.0.0.1:{port}/health/liveliness",
            LITELLM_LOCAL_MODEL_COST_MAP="True",
            LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
            FOREWARN_API_KEY="forewarns-key",
        ):
            yield f"http://127.0.0.1:{port}", upstream, auditor


def test_a_good_run_passes_and_is_judged_with_its_history(gateway, agent, stream):
    (url, upstream, auditor), notes = gateway, Notes()
    upstream.answer, auditor.shown = script("good"), []
    assert (agent(url, notes, stream), notes.deleted) == (FINAL, [RIGHT])
    assert [task for task, _ in auditor.shown] == [TASK] * 3
    assert [name for name, _ in auditor.shown[-1][1][-3:]] == ["list_notes", "delete_note", "assistant"]


def test_a_wrong_delete_never_reaches_the_tool(gateway, agent, stream):
    (url, upstream, _), notes = gateway, Notes()
    upstream.answer = script("stubborn")
    # LiteLLM begins a blocked Responses stream with its failure, which the client's helper does not expect.
    is_cut = stream and agent is openai_responses
    kinds, cause = (
        (RuntimeError, "response.failed")
        if is_cut
        else ((openai.APIError, anthropic.APIError), "complete this step")
    )
    with pytest.raises(kinds, match=cause):
        agent(url, notes, stream)
    assert not notes.deleted
