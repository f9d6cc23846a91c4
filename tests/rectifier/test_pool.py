import json
import subprocess
import sys
import threading

import numpy as np
import pytest
from helpers import make_run
from servers import ScriptedServer, chat_reply, embeddings_reply, wait_until

from forewarn import InputError, write_runs
from forewarn.models.embeddings import Embedder
from forewarn.rectifier import Indicator, Pool
from forewarn.rectifier.indicators import read_indicators
from forewarn.rectifier.pool import read_pool

PUBLISHED = {
    "name": "LOST_SIGN",
    "detailed_definition": "A sign is lost.",
    "evaluator_prompt": {"trigger_condition": "moving terms", "risk_alert": "Mind the minus."},
}


@pytest.mark.slow
def test_the_starter_pool_finds_fitting_indicators_with_real_embeddings():
    pool = Pool.load("starter")
    assert len({item.name for item in read_indicators("starter")}) == len(pool) == 40
    for query, name in {
        "a sale with 20 percent off": "Wrong base for a percentage",
        "python for loop over list indices": "Off by one",
        "cancel the booking and refund": "Unapproved action",
    }.items():
        assert name in [item.name for item, _ in pool.search(query)]


def test_import_list_and_search_keep_the_published_fields_and_embed_once(cli, checker, tmp_path):
    (tmp_path / "theirs.json").write_text(json.dumps([PUBLISHED]), encoding="utf-16")
    served = ["--embedding-url", checker.url]
    command = ["indicators", "import", "theirs.json", "starter", "--embedding-model", "words", *served]
    assert "41 added" in cli(*command).out and "0 added, 41 already" in cli(*command).out
    checker.bodies.clear()
    first = json.loads(
        cli("indicators", "list", "moving terms", "--pool", "pool.npz", "--json", *served).out
    )[0]
    assert (first["name"], first["alert"], first["similarity"]) == ("LOST_SIGN", "Mind the minus.", 1)
    assert [(body["model"], len(body["input"])) for body in checker.bodies] == [("words", 1)] * 2
    (tmp_path / "listed.json").write_text(cli("indicators", "list", "--pool", "pool.npz", "--json").out)
    assert read_indicators(tmp_path / "listed.json") == read_pool(tmp_path / "pool.npz")[0].indicators


def test_a_pool_refuses_another_models_vectors_even_under_the_same_name(checker, tmp_path):
    Pool.load("starter", "words", checker.url).save(tmp_path / "pool.npz")
    for other in (
        lambda body: embeddings_reply(body, 32),
        lambda body: embeddings_reply({"input": ["else"]}),
    ):
        checker.answer = other
        with pytest.raises(InputError, match="holds vectors of words"):
            Pool.load(tmp_path / "pool.npz", base_url=checker.url)


def test_nearest_equals_a_full_sort_and_skips_duplicates(checker):
    pool, vectors = (
        Pool.create(Embedder("words", checker.url)),
        np.random.default_rng(0).normal(size=(300, 2, 64)),
    )
    for number, pair in enumerate(vectors):
        pool.add(
            Indicator(name=number, definition="d", trigger="t", duplicate_of="0" if number % 3 else None),
            pair,
        )
    query = vectors[7, 0].astype(np.float32)
    order = np.argsort(-vectors[:, 0] @ query).tolist()
    assert [int(item.name) for item, _ in pool.nearest(query, 5, duplicates=True)] == order[:5]
    assert [int(item.name) for item, _ in pool.nearest(query, 500)] == [n for n in order if n % 3 == 0]


def test_damaged_and_newer_files_are_refused_and_a_failed_save_keeps_the_old(
    cli, checker, tmp_path, monkeypatch
):
    pool, path = Pool.load("starter", "words", checker.url), tmp_path / "pool.npz"
    pool.save(path)
    whole = path.read_bytes()
    (tmp_path / "cut.npz").write_bytes(whole[:-200])
    assert "damaged" in cli("indicators", "list", "--pool", "cut.npz", code=2).err
    (tmp_path / "bad.json").write_text(json.dumps([PUBLISHED, {"name": "x", "detailed_definition": "y"}]))
    assert "trigger_condition" in cli("indicators", "import", "bad.json", code=2).err
    pool.contents.format = 2
    pool.save(tmp_path / "new.npz")
    assert "upgrade Forewarn" in cli("indicators", "list", "--pool", "new.npz", code=2).err

    def full_disk(file, **_):
        file.write(b"PK")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(OSError, match="No space"):
        pool.save(path)
    assert path.read_bytes() == whole and not list(tmp_path.glob("*.tmp"))


def teacher(body):
    """Writes a pattern named after the task. One about `twin` is the same as the nearest."""
    if "input" in body:
        return embeddings_reply(body)
    prompt = body["messages"][0]["content"]
    if "A new one" in prompt:
        return chat_reply(json.dumps({"same_as": int("twin" in prompt.partition("A new one")[2])}))
    name = prompt.partition("Task: Task ")[2].split()[0]
    pattern = {"name": name, "definition": f"about {name.replace('-', ' ')}", "trigger": "always"}
    return chat_reply(f"Here:\n```json\n{json.dumps({'indicators': [pattern]})}\n```")


def mining(url):
    return ["indicators", "mine", "runs.jsonl", "--model", "m", "--base-url", url, "--embedding-url", url]


def test_mining_reads_each_agents_output_with_the_answer_and_sets_duplicates_aside(cli, tmp_path):
    runs = [
        make_run("signs", fault=None, outcome="failure", answer="42"),
        make_run("units", fault=1),
        make_run("units-twin", fault=2),
        make_run("safe"),
    ]
    write_runs(tmp_path / "runs.jsonl", runs)
    with ScriptedServer(teacher) as server:
        assert "2 indicators, and 3 duplicates" in cli(*mining(server.url)).out
        lessons = [text for body in server.bodies if "Look at step" in (text := str(body))]
        assert (len(lessons), sum("right answer is: 42" in text for text in lessons)) == (5, 3)
        assert "already holds: 3" in cli(*mining(server.url)).err
        assert (
            "2 indicators"
            in cli("indicators", "import", "pool.npz", "-o", "moved.npz", "--embedding-url", server.url).out
        )
        assert "already holds: 3" in cli(*mining(server.url), "-o", "moved.npz").err
        assert "5 indicators" in cli(*mining(server.url), "--no-deduplicate", "-o", "all.npz").out
    twin = read_pool(tmp_path / "pool.npz")[0].indicators[-1]
    assert twin.duplicate_of == "units" and "model-written by m" in twin.source


@pytest.mark.parametrize(("is_same", "told"), [(True, "1 indicators, and 1"), (False, "2 indicators, and 0")])
def test_the_closest_pattern_is_a_duplicate_only_if_the_teacher_confirms_it(cli, tmp_path, is_same, told):
    write_runs(tmp_path / "runs.jsonl", [make_run("signs", fault=1), make_run("units", fault=1)])
    closest = chat_reply(json.dumps({"same_as": 1, "is_same": is_same}))
    with ScriptedServer(lambda body: closest if "A new one" in str(body) else teacher(body)) as server:
        assert told in cli(*mining(server.url)).out
    schemas = [
        body["response_format"]["json_schema"]["schema"] for body in server.bodies if "messages" in body
    ]
    assert {tuple(schema["required"]) for schema in schemas} == {
        ("mistake", "indicators"),
        ("same_as", "is_same"),
    }
    assert all(list(schema["properties"]) == schema["required"] for schema in schemas)


@pytest.mark.parametrize(
    "reply", [chat_reply('{"indic', "length"), (400, {"error": {"message": "context length"}})]
)
def test_a_run_without_a_readable_reply_is_left_for_the_next_time(cli, tmp_path, reply):
    write_runs(tmp_path / "runs.jsonl", [make_run("signs", fault=1), make_run("units", fault=1)])
    with ScriptedServer(lambda body: reply if "Task units" in str(body) else teacher(body)) as server:
        first = cli(*mining(server.url), "--max-answer-tokens", 50)
        assert "1 indicators" in first.out and "left for the next time" in first.err
        server.answer = teacher
        assert "2 indicators" in cli(*mining(server.url)).out


@pytest.mark.slow
def test_mining_resumes_after_a_kill_without_paying_twice(cli, tmp_path):
    write_runs(tmp_path / "runs.jsonl", [make_run(f"kind{number}", fault=1) for number in range(30)])
    stalled, release = threading.Event(), threading.Event()

    def stalling(body):
        if "A new one: kind25" in str(body):
            stalled.set()
            release.wait(60)
        return teacher(body)

    with ScriptedServer(stalling) as server:
        with subprocess.Popen([sys.executable, "-m", "forewarn", *mining(server.url)], cwd=tmp_path) as job:
            try:
                wait_until(stalled.is_set)
            finally:
                job.kill()
        release.set()
        server.bodies.clear()
        assert "30 indicators" in cli(*mining(server.url)).out
        asked = [body for body in server.bodies if "messages" in body]
    assert len(asked) == 5 and all(str(body).count("When: ") == 21 for body in asked)


def test_two_files_that_number_their_runs_alike_are_mined_together(cli, tmp_path):
    for file, name in (("runs.jsonl", "signs"), ("more.jsonl", "units")):
        write_runs(tmp_path / file, [make_run(name, fault=1).model_copy(update={"id": "0"})])
    with ScriptedServer(teacher) as server:
        assert "2 indicators" in cli(*mining(server.url), "more.jsonl").out
