"""A quickstart's curves, its exported card, and its upload to a stand-in for the hub."""

import base64
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import ModelCard, constants
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from forewarn import Auditor, InputError
from forewarn.pipelines.quickstart import quickstart
from forewarn.training.run_folder import read_metrics

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def trained(recipe, tmp_path_factory):
    settings = recipe("report_to=tensorboard", "bppo.keep_best=true", "bppo.save_every=3")
    quickstart(settings, out := tmp_path_factory.mktemp("quickstart"))
    return out


class _Hub(BaseHTTPRequestHandler):
    def do_POST(self):
        hub, text = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        hub.requests.append((self.path, lines := [json.loads(line) for line in text.splitlines()]))
        files = [own | {"uploadMode": "regular", "shouldIgnore": False} for own in lines[0].get("files", ())]
        commit = {"commitUrl": f"{hub.url}/me/auditor/commit/0", "commitOid": "0"}
        reply = json.dumps({"url": f"{hub.url}/me/auditor", "files": files} | commit).encode()
        self.send_response(200 if self.headers["Authorization"] == "Bearer hf_made_up" else 401)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Hub) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}", []
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("HF_TOKEN", "hf_made_up")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_the_curves_reach_tensorboard_and_the_report(trained):
    for stage, name in (("bppo", "loss"), ("grpo", "reward"), ("grpo", "kl")):
        (events,) = (trained / stage).glob("runs/*")
        shown = [point.value for point in EventAccumulator(str(events)).Reload().Scalars(f"train/{name}")]
        assert shown == pytest.approx([row[name] for row in read_metrics(trained / stage) if name in row])
    report = (trained / "report.html").read_text()
    for curve in ("BPPO, loss", "BPPO, validation", "GRPO, loss", "GRPO, reward", "GRPO, KL"):
        assert f"Training: {curve}" in report


def test_an_unknown_logger_is_refused_at_the_start(cli, tiny_overrides, tmp_path):
    said = cli("train", "bppo", "--config", "smoke", *tiny_overrides, "report_to=tensorbord", code=2).err
    assert "tensorbord is not supported" in said and not [*tmp_path.iterdir()]


def test_the_card_has_the_scores_and_the_credits(cli, trained, hub, tmp_path):
    cli("export", "--model", trained / "auditor", "-o", "out")
    card, scores = (
        ModelCard.load(tmp_path / "out/README.md"),
        json.loads((trained / "metrics.json").read_text()),
    )
    assert card.data.tags == ["forewarn", "auditor"] and card.data.base_model is None and not hub.requests
    assert f"| Auditor | {scores['exact_f1']:.2f} (" in card.text
    assert f"| New-value rule | {scores['rivals']['new_value']['exact_f1']:.2f} (" in card.text
    assert (
        "Trained on `simulated/practice`: Forewarn's scripted" in card.text and "are simulated" in card.text
    )
    (tmp_path / "out/forewarn.json").unlink()
    with pytest.raises(InputError, match="partly copied"):
        Auditor.load(tmp_path / "out")


def test_a_card_takes_no_scores_of_another_model_or_threshold(cli, trained, tmp_path):
    shutil.copytree(trained, "copy")
    cli("calibrate", "copy/data/calibration.jsonl", "--model", "copy/auditor", "--far", "0.5")
    for name in ("auditor", "bppo"):
        cli("export", "--model", f"copy/{name}", "-o", name)
        assert "None were given" in (tmp_path / name / "README.md").read_text()
    cli("export", "--model", "copy/bppo", "-o", "told", "--scores", "copy/metrics.json")
    assert "| Auditor |" in (tmp_path / "told/README.md").read_text()
    said = cli("export", "--model", "copy/bppo", "-o", "bad", "--scores", "copy/counts.json", code=2).err
    assert "counts.json" in said and not (tmp_path / "bad").exists()


def test_push_uploads_the_export_to_a_private_repository(cli, trained, hub, tmp_path, monkeypatch):
    command = ["export", "--model", trained / "auditor", "--push", "me/auditor", "-o"]
    assert f"Uploaded to {hub.url}/me/auditor" in cli(*command, "out").err
    sent = dict(hub.requests)
    assert sent["/api/repos/create"][0]["visibility"] == "private"
    files = [line["value"] for line in sent["/api/models/me/auditor/commit/main"] if line["key"] == "file"]
    assert {file["path"]: base64.b64decode(file["content"]) for file in files} == {
        path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()
    }
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    assert "hf upload --private me/auditor again" in cli(*command, "again", code=2).err
    assert Auditor.load(tmp_path / "again").settings.stages
