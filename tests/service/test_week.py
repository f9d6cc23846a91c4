"""An engineer's week, through the real commands and OpenAI's client."""

import json
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import openai
import pytest
from library import FAULTS, SYSTEM, TOOLS, library_run
from servers import wait_until
from stand_in import KEY, Reply, StandIn

from forewarn import read_runs
from forewarn.live.handling import NOTICE


def script(task, fault):
    """At the kiosk a loan's id comes from the card, so it is right although no message gave it."""
    return library_run(task, "invents" if fault == "kiosk" else fault)


def model(heard):
    """Its first message names the script, under a key that is no part of a run."""
    said = json.loads(heard)[-1]
    step = script(*said[0]["script"]).steps[len(said) - 2]
    return Reply(step.content, [(call.name, call.arguments) for call in step.tool_calls])


def serve_reader(api, task, fault=None):
    """The agent's last words, with the headers of each reply."""
    run, headers = script(task, fault), []
    said = [
        {"role": "system", "content": SYSTEM, "script": [task, fault]},
        {"role": "user", "content": run.task},
    ]
    tools = [{"type": "function", "function": tool} for tool in TOOLS]
    while True:
        response = api.chat.completions.with_raw_response.create(model="m", messages=said, tools=tools)
        headers.append(response.headers)
        if not (reply := response.parse().choices[0].message).tool_calls:
            return reply.content, headers
        result = run.steps[len(said) - 1].content
        said += [reply, {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": result}]


@contextmanager
def proxy(upstream, *options):
    command = [sys.executable, "-m", "forewarn", "proxy", "--port", "0", "--upstream", upstream.url, *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(line for line in process.stderr if "is listening on" in line).split()[-1]
            threading.Thread(target=process.stderr.read, daemon=True).start()
            # With no connection kept, each request may go to either worker.
            http = openai.DefaultHttpxClient(headers={"Connection": "close"})
            with httpx.Client(base_url=f"{url}/forewarn") as own:
                yield openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0, http_client=http), own
        finally:
            process.terminate()


@pytest.mark.slow
def test_record_learn_enforce_report_learn_again_and_swap_under_load(cli):
    done = "I have renewed it."
    with StandIn(model) as upstream:
        with proxy(upstream, "--record", "monday.jsonl", "--workers", "2") as (api, own):
            for task, fault in ((task, fault) for task in range(30) for fault in (None, *FAULTS)):
                _, headers = serve_reader(api, task, fault)
                report = {"id": headers[-1]["x-forewarn-run"], "outcome": not fault, "group": task}
                own.post("/outcomes", json=report).raise_for_status()
        assert len(read_runs("monday.jsonl")) == 120
        cli("learn", "monday.jsonl", "--out", "learned")

        options = ["--model", "learned/auditor", "--on-alarm", "block", "--record", "friday.jsonl"]
        with proxy(upstream, *options, "--workers", "2") as (api, own), ThreadPoolExecutor(3) as pool:
            assert serve_reader(api, 1)[0] == done
            text, (*_, blocked) = serve_reader(api, 100, "kiosk")
            assert text == NOTICE and "in no message or result" in blocked["x-forewarn-reason"]
            report = {"id": blocked["x-forewarn-run"], "outcome": "false alarm"}
            assert own.post("/outcomes", json=report).status_code == 200

            def reader(task):
                seen = []
                while not is_over.is_set():
                    seen.append(serve_reader(api, task))
                    is_over.wait(0.1)
                return [*seen, serve_reader(api, task)]

            def versions():
                return set(re.findall(r'forewarn_auditor_info\{version="(\w+)"', own.get("/metrics").text))

            old, is_over = blocked["x-forewarn-version"], threading.Event()
            load = [pool.submit(reader, task) for task in range(3)]
            try:
                cli("learn", "monday.jsonl", "friday.jsonl", "--out", "learned")
                wait_until(lambda: old not in versions())
            finally:
                is_over.set()
            served = [talk for readers in load for talk in readers.result()]
            assert {text for text, _ in served} == {done}
            assert {own["x-forewarn-version"] for _, headers in served for own in headers} == {
                old,
                *versions(),
            }

            assert serve_reader(api, 100, "kiosk")[0] == done
            assert [serve_reader(api, task, "invents")[0] for task in (2, 101)] == [NOTICE] * 2
    replies = [step for run in read_runs("friday.jsonl") for step in run.steps if step.agent == "assistant"]
    assert len({step.reply_id for step in replies}) == 3 * len(served) + 3 + 2 + 3 + 2 * 2
