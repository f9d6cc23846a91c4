import gzip
import io
import json

import pytest
from helpers import make_run, transcript, write_lines

from forewarn import InputError, read_runs, write_runs
from forewarn.runs.redaction import Redactor

RECORDS = [
    {
        "id": "a",
        "task": "café",
        "steps": [{"agent": "x", "tool_calls": [{"name": "f", "arguments": {"n": 1}}]}],
    },
    {
        "id": "b",
        "task": "t",
        "domain": "d",
        "label": {"step": "0"},
        "steps": [{"agent": "x", "content": "hi"}],
    },
]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


def parquet():
    import pyarrow
    import pyarrow.parquet

    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_struct_array(pyarrow.array(RECORDS)), file)
    return file.getvalue()


SAVED = {
    "windows": lambda: f"\n{LINES}\n".replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda: LINES.encode("utf-16"),
    "unmarked": lambda: LINES.encode("utf-16-le"),
    "joined": lambda: b"".join(line.encode("utf-8-sig") for line in LINES.splitlines(True)),
    "pretty": lambda: "\n".join(json.dumps(record, indent=2) for record in RECORDS).encode(),
    "list": lambda: f"[\n{LINES.replace(chr(10), ',' + chr(10), 1)}]".encode(),
    "parquet": parquet,
}


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_runs(cli, tmp_path, monkeypatch, way):
    expected, data = read_runs(write_lines(tmp_path / "plain.jsonl", RECORDS)), SAVED[way]()
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "runs.JSONL.gz").write_bytes(gzip.compress(data))
    (tmp_path / "runs.txt").write_bytes(data)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))
    for source in ("folder", "runs.txt", "-"):
        cli("data", "import", source, "-o", "out.jsonl")
        assert read_runs(tmp_path / "out.jsonl") == expected


def test_skip_bad_lists_each_line_and_keeps_the_rest(cli, tmp_path):
    chat = json.dumps(
        {"messages": [{"role": "user", "content": "t"}, {"role": "assistant", "content": "u"}]}
    ).encode()
    lines = [b'{"cut": ', chat, b'{"caf\xe9": 1}', b'{"messages": [7]}', b"[" * 101 + b"]" * 101, chat]
    (tmp_path / "log.jsonl").write_bytes(b"\n".join(lines))
    (tmp_path / "runs.jsonl").write_text("earlier")
    assert "log.jsonl, line 1: invalid JSON" in cli("data", "import", "log.jsonl", code=2).err
    assert (tmp_path / "runs.jsonl").read_text() == "earlier"
    printed = cli("data", "import", "log.jsonl", "--skip-bad")
    assert [line.split(":")[1][-1] for line in printed.err.splitlines()] == list(
        "1345"
    ) and "4 skipped" in printed.out
    assert [run.id for run in read_runs(tmp_path / "runs.jsonl")] == ["log-1", "log-5"]


def test_a_cut_archive_and_an_oversized_value_are_refused(tmp_path, monkeypatch):
    (tmp_path / "cut.gz").write_bytes(gzip.compress(LINES.encode())[:-20])
    with pytest.raises(InputError, match="cut or damaged"):
        read_runs(tmp_path / "cut.gz")
    monkeypatch.setattr("forewarn.base.files.records.MAX_CHARACTERS", 1000)
    for text in ("1" * 2000, "[\n" + "1,\n" * 2000):
        (tmp_path / "bomb.gz").write_bytes(gzip.compress(text.encode()))
        with pytest.raises(InputError, match="over 1,000 characters"):
            read_runs(tmp_path / "bomb.gz")


@pytest.fixture
def join(cli, tmp_path):
    write_runs(tmp_path / "in.jsonl", [make_run(name, fault=None) for name in "abc"])

    def call(data, *options, code=0):
        (tmp_path / "labels.csv").write_bytes(data)
        return cli("data", "import", "in.jsonl", "--labels", "labels.csv", *options, code=code).err

    return call


@pytest.mark.parametrize(
    "data",
    [
        'id,outcome,step,reason\r\na,FALSE,2.0,"café, no"\r\nb,TRUE,,\r\n,,,\r\n'.encode("utf-8-sig"),
        "sep=;\nRun ID;Result;Step;Reason\na ;Fail;2,0;café, no\nb;Pass\n".encode("cp1252"),
        "id\toutcome\tstep\treason\na\t0\t2\tcafé, no\nb\t1\t\t\n".encode("utf-16"),
    ],
)
def test_a_spreadsheets_outcomes_and_labels_are_joined(join, tmp_path, data):
    join(data, "--first-step", 1)
    first, second, third = read_runs(tmp_path / "runs.jsonl")
    assert (first.outcome, first.label.step, first.label.reason) == ("failure", 1, "café, no")
    assert (second.outcome, second.label, third.outcome) == ("success", None, None)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,ok\na,1", "must name an `id`"),
        ("id,outcome\n", "no row below"),
        ("id,outcome\na,maybe", "line 2: cannot read the outcome"),
        ("id,step\na,1.5", "line 2: cannot read the step"),
        ("id,step\na,1\na,2", "line 3: an earlier row"),
        ("id,step\na,1,oops", "more cells"),
        ("id,step\n1E+15,1", "match no run"),
    ],
)
def test_a_bad_sheet_is_named(join, tmp_path, text, cause):
    assert cause in join(text.encode(), code=2) and not (tmp_path / "runs.jsonl").exists()


def test_rows_that_match_nothing_are_reported(join):
    assert "1 of 2 rows match no run ('z')" in join(b"id,step\na,safe\nz,1")


def test_redaction_keeps_references_and_leaves_ordinary_text(cli, tmp_path):
    key, plain = (
        "sk-" + "a1B2" * 6,
        "token = next_token; max_tokens=40960; order HAT136; a @decorator; Bearer bonds",
    )
    call = {"name": "login", "arguments": {"password": "swordfish", "to": {"Ann@example.com": 1}}}
    steps = [
        {"agent": "a", "content": f"Use {key}. Mail ann@example.com or bo@example.org."},
        {"agent": "a", "tool_calls": [call], "headers": "Authorization: Bearer abc123def456ghi"},
        {"agent": "b", "content": json.dumps({"log": f"tried\nswordfish\n{key}\nbo@example.org"})},
        {"agent": "b", "content": plain},
    ]
    write_lines(tmp_path / "in.jsonl", [{"id": "r", "task": "For ann@example.com", "steps": steps}])
    assert "3 secrets and 2 addresses masked" in cli("data", "import", "in.jsonl", "--redact").out
    (run,) = read_runs(tmp_path / "runs.jsonl")
    assert [run.task, run.steps[1].headers, *(step.as_text() for step in run.steps)] == [
        "For [EMAIL_1]",
        "Authorization: Bearer [SECRET_3]",
        "Use [SECRET_1]. Mail [EMAIL_1] or [EMAIL_2].",
        'login(password="[SECRET_2]", to={"[EMAIL_1]": 1})',
        '{"log": "tried\\n[SECRET_2]\\n[SECRET_1]\\n[EMAIL_2]"}',
        plain,
    ]


@pytest.mark.parametrize(
    "place",
    [
        "redis://:{}@cache:6379",
        "DB_PASSWORD={}",
        "**Password:** {}.",
        "mysql --password {} -h db",
        "<password>{}</password>",
        '{{"pwd": "{}"}}',
        '"{{\\"api_key\\": \\"{}\\"}}"',
        "Authorization: Token {}",
        "access_token={}&next=1",
    ],
)
def test_a_secret_is_found_by_its_place(place):
    (step,) = Redactor()(make_run(texts=[place.format("Zq81xw77plmnB")])).steps
    assert step.content == place.format("[SECRET_1]")


def test_redaction_sees_through_escapes_and_spares_currencies_and_speakers():
    texts = [
        "\x1b[32msk-" + "a" * 20,
        "\\u003cbo@example.org\\u003e",
        'from_token: "USDC", password: "agent"',
    ]
    run = make_run(texts=texts)
    run.steps[2].agent = "agent"
    assert transcript(Redactor()(run)) == [
        ("agent0", "\x1b[32m[SECRET_1]"),
        ("agent1", "\\u003c[EMAIL_1]\\u003e"),
        ("agent", 'from_token: "USDC", password: "[SECRET_2]"'),
    ]
