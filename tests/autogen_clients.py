"""Scripted model clients for AutoGen."""

import json

from autogen_core import FunctionCall
from autogen_core.models import CreateResult, RequestUsage
from autogen_ext.models.replay import ReplayChatCompletionClient

ABILITIES = {"function_calling": True, "vision": False, "json_output": False, "structured_output": False}


def model(*replies):
    return ReplayChatCompletionClient(replies, model_info=ABILITIES | {"family": "unknown"})


def payment(amount):
    call = FunctionCall(id="1", name="pay", arguments=json.dumps({"amount": amount}))
    return CreateResult(
        finish_reason="function_calls", content=[call], usage=RequestUsage(0, 0), cached=False
    )


def heard(client):
    return [message.content for call in client.create_calls[-1:] for message in call["messages"][1:]]
