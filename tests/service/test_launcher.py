import json
import shlex
import signal
import subprocess
import sys

import psutil
import pytest
import torch
import transformers
from random_model import SHAPES
from servers import free_port, wait_until

from forewarn import InputError
from forewarn.service.engines import load_fleet

STAND_IN = f"""#!{sys.executable}
import http.server, os, subprocess, sys, time
model, port = sys.argv[2], int(sys.argv[sys.argv.index("--port") + 1])
worker = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
print(model, "started", os.getpid(), worker.pid, file=open("events", "a"), flush=True)
if model == "broken":
    sys.exit("ValueError: no room for the cache")
time.sleep(60 if model == "stuck" else 0.5)
class Health(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        print(model, "healthy", file=open("events", "a"), flush=True)
        self.send_response(200)
        self.end_headers()
http.server.HTTPServer(("127.0.0.1", port), Health).serve_forever()
"""


def test_one_gpu_holds_every_engine_with_room_for_three_full_contexts():
    fleet, gib = load_fleet("one-gpu"), 2**30
    assert fleet.running["text"].loaded_adapters.keys() == {"auditor", "judge"}
    assert [engine.gpus for engine in fleet.running.values()] == [[0]] * 4
    for engine in fleet.running.values():
        cache = 3 * engine.options["max-model-len"] * engine.size.cache_bytes_per_token
        needed = (2e9 * engine.size.billion_weights + cache) / gib + engine.size.overhead_gib
        assert needed <= engine.share * fleet.gpu_gib
    assert sum(engine.share * fleet.gpu_gib + fleet.process_gib for engine in fleet.running.values()) <= 78


def test_the_stated_size_is_that_of_the_7b_shape():
    config, size = transformers.Qwen2Config(**SHAPES["7b"]), load_fleet("one-gpu").running["text"].size
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    assert model.num_parameters() / 1e9 == pytest.approx(size.billion_weights, abs=0.01)
    per_layer = 2 * model.model.layers[0].self_attn.k_proj.out_features
    assert 2 * per_layer * config.num_hidden_layers == size.cache_bytes_per_token


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("engines.large.options.gpu-memory-utilization=0.4", "on GPU 0 take"),
        ("engines.large.options.max-model-len=262144", "large has room for"),
        ("engines.large.options.max-model-len=big", "must be a number"),
        ("engines.large.port=8001", "its own port"),
        ("engines.large.options.api-key=k", "VLLM_API_KEY"),
        ("engines.large.gpu=1", "unknown key"),
    ],
)
def test_a_config_that_cannot_work_is_refused(override, cause):
    with pytest.raises(InputError, match=cause):
        load_fleet("one-gpu", [override])


def test_printed_commands_survive_a_shell(cli):
    printed = cli(
        "launch", "--dry-run", "--only", "text", "--only", "small", "engines.text.adapters.judge=a b;c"
    ).out
    text, small = map(shlex.split, printed.splitlines())
    assert "judge=a b;c" in text and "CUDA_VISIBLE_DEVICES=0" in text
    assert json.loads(small[small.index("--limit-mm-per-prompt") + 1]) == {"image": 6, "video": 0}


def test_a_missing_adapter_stops_the_launch_before_any_engine(cli):
    arguments = ["--vllm", sys.executable, "--only", "text", f"engines.text.port={free_port()}"]
    assert "no adapter in models/auditor" in cli("launch", *arguments, code=2).err


@pytest.fixture
def launch(tmp_path):
    program, started = tmp_path / "vllm", []
    program.write_text(STAND_IN)
    program.chmod(0o755)

    def start(*models, seconds=60, on_hang_up=signal.SIG_DFL):
        engines = {model: {"model": model, "port": free_port()} for model in models}
        (tmp_path / "fleet.yaml").write_text(json.dumps({"engines": engines, "start_seconds": seconds}))
        command = [sys.executable, "-m", "forewarn", "launch", "--config", "fleet.yaml", "--vllm", program]
        own = signal.signal(signal.SIGHUP, on_hang_up)
        started.append(subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True))
        signal.signal(signal.SIGHUP, own)
        return started[-1]

    yield start
    for process in started:
        process.terminate()


def events(folder):
    return [line.split() for line in (folder / "events").read_text().splitlines()]


def all_ended(folder):
    def ended(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(ended(int(pid)) for event in events(folder) for pid in event[2:])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.slow
def test_engines_start_in_turn_and_stop_with_the_launcher(launch, tmp_path, number):
    launcher = launch("first", "second")
    assert any("All engines are healthy" in line for line in launcher.stderr)
    order = [" ".join(event[:2]) for event in events(tmp_path)]
    assert order == ["first started", "first healthy", "second started", "second healthy"]
    assert not all_ended(tmp_path)
    launcher.send_signal(number)
    assert launcher.wait(60) == 0
    wait_until(lambda: all_ended(tmp_path), 10)


@pytest.mark.parametrize(
    ("models", "seconds", "shown"),
    [(["first", "broken", "never"], 60, "no room for the cache"), (["stuck"], 3, "not healthy within")],
)
@pytest.mark.slow
def test_a_failed_engine_shows_its_log_and_stops_the_rest(launch, tmp_path, models, seconds, shown):
    launcher = launch(*models, seconds=seconds)
    assert shown in launcher.communicate(timeout=90)[1] and launcher.returncode == 2
    assert "never" not in str(events(tmp_path))
    wait_until(lambda: all_ended(tmp_path), 10)


@pytest.mark.slow
def test_under_nohup_a_hang_up_stops_nothing(launch, tmp_path):
    launcher = launch("first", on_hang_up=signal.SIG_IGN)
    assert any("All engines are healthy" in line for line in launcher.stderr)
    launcher.send_signal(signal.SIGHUP)
    with pytest.raises(subprocess.TimeoutExpired):
        launcher.wait(2)
    assert not all_ended(tmp_path)
