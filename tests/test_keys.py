import html
import json
import re
from urllib.parse import quote, quote_plus

import httpx
import pytest
from helpers import KeywordAuditor, make_run
from library import call, library_runs, result
from servers import ScriptedServer
from stand_in import StandIn, proxying

from forewarn import Auditor, InputError, RemoteAuditor, Step, read_runs, write_runs
from forewarn.adapters import Monitor
from forewarn.base.secrets import known_secrets, without_secrets
from forewarn.base.user_code import call_named
from forewarn.checks.rules import as_rules
from forewarn.checks.runner import check_run
from forewarn.labelling.splits import SPLITS
from forewarn.pipelines.evaluate import evaluate
from forewarn.rectifier import Gate
from forewarn.runs.masking import masked, masked_steps
from forewarn.scanning import Scanner
from forewarn.scorers import Score

KEY = "a-key-of-no-known-shape"
TOKEN, OTHER = "ghp_9fQ2xLm7Rt4Vb8Nc1Zs6Yd3Wk5Hj0PaGeUiO", "tok_Zq81xw77plmnB4c6Hy09KdTs"
PASSWORD = 'Tr0ub"4dor&3 x'


@pytest.fixture(autouse=True)
def key_in_the_environment(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", KEY)
    for name, value in {"GITHUB_TOKEN": TOKEN, "OTHER_TOKEN": OTHER, "DB_PASSWORD": PASSWORD}.items():
        monkeypatch.setenv(name, value)


def test_a_recording_masks_it_and_nothing_else(tmp_path):
    with Monitor(KeywordAuditor(), record=tmp_path / "runs.jsonl").begin("Buy.") as recording:
        recording.review(Step(agent="buyer", content=f"Use {KEY} and page_token=abc12345678"))
    assert (
        read_runs(tmp_path / "runs.jsonl")[0].steps[0].content
        == f"Use {without_secrets(KEY)} and page_token=abc12345678"
    )
    assert KEY not in (tmp_path / "runs.jsonl").read_text()


def test_a_report_masks_it(scripted_auditor, tmp_path):
    evaluate(scripted_auditor, [make_run(texts=[f"Use {KEY} now"])], {name: [] for name in SPLITS}, tmp_path)
    assert "Use [SECRET_1] now" in (tmp_path / "report.html").read_text()


def test_an_error_of_the_users_code_masks_it(tmp_path):
    (tmp_path / "mine.py").write_text(f"def team():\n    raise ValueError('refused {KEY}')")
    with pytest.raises(InputError, match=r"refused \[key_\w+\]"):
        call_named(f"{tmp_path / 'mine.py'}:team")


def leaked(text, secrets=(TOKEN, OTHER, PASSWORD)):
    parts = (secret[start : start + 8] for secret in secrets for start in range(len(secret) - 7))
    return [part for part in parts if part.lower() in text.lower()]


@pytest.mark.parametrize(
    "name, value",
    [
        ("PARTITION_KEY", "customer_email"),
        ("SORT_KEY", "createdAtDate"),
        ("PRIMARY_KEY", "customerID"),
        ("TABLE_KEY", "address_line1"),
        ("ROW_KEY", "__k8s_created_at"),
        ("PROJECT_KEY", "PLATFORM2"),
        ("AUTHOR_KEY", "author_full_name"),
        ("IDEMPOTENCY_KEY", "9f8e7d6c-5b4a-3928"),
        ("TOKEN_HEADER", "X-Service-Token"),
        ("SSH_PRIVATE_KEY", "/Users/Ann/.ssh/id_rsa"),
        ("STOP_TOKEN", "[END_OF_TURN]"),
        ("SHOP_TOKEN", "00000000-0000-0000-0000"),
        ("DATABASE_URL_2", "postgres://db/orders"),
        ("CACHE_KEY", "build-cache-v2"),
        ("SSH_PRIVATE_KEY", "/home/ann/.ssh/id_ed25519"),
        ("EOS_TOKEN", "<|endoftext|>"),
        ("POSTGRES_PASSWORD", "postgres"),
        ("OPENAI_API_KEY", "not-needed"),
        ("MAX_TOKENS", "100000000"),
        ("DATABASE_URL", "postgres://db.example.com:5432/orders"),
    ],
)
def test_what_is_plainly_no_secret_is_left_alone(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    run = make_run(steps=[call("find", **{value: value})])
    assert masked(run) is run and value not in known_secrets()


@pytest.mark.parametrize(
    "name, value, secret",
    [
        ("STRIPE_KEY", "Hs7dLq02MzPw", None),
        ("DB_PASSWORD", "Summer-2031", None),
        ("ENCRYPTION_KEY", "correct-horse-battery-staple", None),
        ("API_KEY_PROD", "Hs7dLq02MzPw", None),
        ("AWS_SECRET_ACCESS_KEY", "Hs7d/Lq02+Mz &<Pw>'s", None),
        ("HTTPS_PROXY", "http://ann:v3ry%40S3cret@proxy", "v3ry@S3cret"),
        ("DB_CONNECTION_STRING", "Server=db;Password=v3ry-S3cret;Pooling=true", "v3ry-S3cret"),
        ("smtp_pass", "Summer2031!", None),
        ("SIGNING_KEY_2", " qmzvhtkwprbxncjdlsgf\n", "qmzvhtkwprbxncjdlsgf"),
        ("AWS_SECRET_ACCESS_KEY", "/Jalr9UtnFEMI/K7MDENG/bPxRfiCY", None),
        ("DB_PASSWORD", "pässw\\ört 77", None),
        ("DATABASE_URL", "postgres://ann:v3ry-S3cret@db/orders", "v3ry-S3cret"),
    ],
)
def test_a_secret_has_one_mask_however_it_is_spelt(monkeypatch, name, value, secret):
    monkeypatch.setenv(name, value)
    mask = without_secrets(secret := secret or value)
    assert re.fullmatch(r"\[key_\w{4}\]", mask)
    run = masked(make_run(texts=[secret, json.dumps(secret), f"?p={quote(secret, '')}&q"]))
    assert [step.content for step in run.steps] == [mask, f'"{mask}"', f"?p={mask}&q"]
    in_json = json.dumps(secret)[1:-1].replace("/", "\\/").replace("&", "\\u0026")
    others = (in_json, quote(secret), quote(quote(secret, "")), quote_plus(secret), html.escape(secret))
    assert set(map(without_secrets, others)) == {mask}


def test_a_fields_name_stays_and_a_secret_that_is_a_key_or_a_number_does_not(monkeypatch):
    monkeypatch.setenv("ADMIN_PASSWORD", "customer_email")
    monkeypatch.setenv("PIN_SECRET", "918273645091")
    run = masked(make_run(steps=[call("f", customer_email=1, by={TOKEN: 2}, pin=918273645091)]))
    by, pin = {without_secrets(TOKEN): 2}, without_secrets("918273645091")
    assert run.steps[0].tool_calls[0].arguments == {"customer_email": 1, "by": by, "pin": pin} and "[" in pin


@pytest.mark.parametrize("copy", [TOKEN[:37], TOKEN[:12], TOKEN[9:], TOKEN[:20] + "X" + TOKEN[21:]])
def test_a_cut_or_mistyped_copy_is_masked_as_another_value(copy):
    said = without_secrets(f"Use {copy}.")
    assert re.fullmatch(r"Use \[key_\w+\]\.", said) and without_secrets(TOKEN) not in said


@pytest.mark.parametrize("secret", [TOKEN, "qZalr9UtnFEMI/K7MDENG/bPxRfiCY+Ex4mPl3Ke"])
def test_no_twelve_characters_of_a_random_secret_pass(monkeypatch, secret):
    monkeypatch.setenv("SOME_SECRET", secret)
    for start in range(len(secret) - 11):
        run = masked(make_run(texts=[f"C:\\{secret[start : start + 12]} é"]))
        assert re.fullmatch(r"C:\\\[key_\w{4}\] é", run.steps[0].content)


def test_the_plain_words_in_a_secret_change_no_id_group_or_text(monkeypatch, tmp_path, recwarn):
    monkeypatch.setenv("ACME_API_KEY", "acme-production-eu1-Hs7dLq02MzPw")
    monkeypatch.setenv("CLOUD_SECRET", '{"project": "acme-shop-401512", "key": "Zx81kLmq0Pw3"}')
    name = "acme-production-eu1-7"
    run = make_run(name, group=name, texts=['{"project": "acme-shop-401512"}', "a shape of no known key"])
    write_runs(tmp_path / "runs.jsonl", [run])
    assert read_runs(tmp_path / "runs.jsonl") == [run] and not recwarn


def test_ids_that_masking_makes_alike_are_refused(tmp_path):
    write_runs(tmp_path / "runs.jsonl", [make_run(TOKEN), make_run(TOKEN.lower())])
    with pytest.warns(UserWarning, match="masked"), pytest.raises(InputError, match="used twice"):
        read_runs(tmp_path / "runs.jsonl")


@pytest.mark.parametrize("given", [TOKEN, OTHER, PASSWORD, KEY, "nothing"])
@pytest.mark.parametrize(
    "used", [TOKEN, PASSWORD, KEY, f"curl -H 'Token: {TOKEN}' the-host", TOKEN[:-1] + "X"]
)
def test_masking_changes_no_finding(given, used):
    steps = [call("vault", "a"), result("vault", {"value": given}, "a"), call("deploy", "b", auth=used)]
    raw, hidden = (
        [item.kind for item in list(check_run(run))[-1].all_evidence]
        for run in (make_run(steps=steps), masked(make_run(steps=steps)))
    )
    assert raw == hidden
    assert ("unsourced id" in hidden) == (TOKEN[:-1] in used and not (given == TOKEN and TOKEN in used))


class Quoting:
    """Quotes only a little, which no mask could find afterwards."""

    def score(self, run):
        return Score(
            1.0, " ".join([run.task[:11], str(run.meta.get("system"))[:11], run.steps[-1].content[:11]])
        )


def test_steps_that_were_clean_are_searched_again_when_they_or_the_secrets_change(monkeypatch):
    steps = [call("send", body="nothing"), Step(agent="a", content="Use hunter2-hunter3."), call("stop")]
    assert masked_steps(steps) == masked_steps(steps) == steps
    steps[0].tool_calls[0].arguments["body"] = KEY
    assert all(KEY not in masked_steps(steps)[0].as_text() for _ in range(2))
    assert masked_steps(steps[1:]) == steps[1:]
    monkeypatch.setenv("DB_PASSWORD", "hunter2-hunter3")
    assert "hunter" not in masked_steps(steps[1:])[0].content


def test_no_scorer_reads_a_secret():
    auditor, steps = Auditor(Quoting()), [Step(agent="a", content=TOKEN)]
    run = make_run(task=OTHER, steps=steps, meta={"system": PASSWORD})
    verdicts = [
        auditor.judge(OTHER, steps, system=PASSWORD),
        auditor.watch(OTHER, system=PASSWORD).add(steps[0]),
        auditor.audit(run).alarm,
        auditor.explain(run, 0),
    ]
    assert [verdict.reason.count("[key_") for verdict in verdicts] == [3] * 4
    with ScriptedServer(lambda _: {"status": "continue", "judged_step": 0}) as server:
        RemoteAuditor(server.url).judge(OTHER, steps, system=PASSWORD)
    assert str(server.bodies).count("[key_") == 3


def test_no_checking_model_reads_one(checker):
    Gate(model="chat", base_url=checker.url).review(OTHER, [], Step(agent="a", content=TOKEN))
    assert "[key_" in str(checker.bodies) and not leaked(str(checker.bodies))


def test_a_rule_that_looks_for_a_secret_still_finds_it():
    def leak(step, run):
        return f"it sends {step.content[:37]}" if TOKEN in step.content and TOKEN in run.task else None

    (finding,) = Scanner(as_rules(leak))(make_run(task=TOKEN, texts=[TOKEN])).findings
    assert finding.text.startswith("it sends [key_")


@pytest.mark.parametrize("on_alarm", ["log", "retry"])
def test_the_proxy_masks_its_own_and_the_clients_before_they_are_cut(tmp_path, caplog, monkeypatch, on_alarm):
    monkeypatch.setenv("PARTITION_KEY", "customer_email")
    own, path = "sk-Wm4Tz8Qp1Lv6Xb3Nd7Ry", tmp_path / "runs.jsonl"
    sent = {"id": "c", "function": {"name": "f", "arguments": json.dumps({"customer_email": TOKEN})}}
    reply = {"choices": [{"message": {"role": "assistant", "content": own, "tool_calls": [sent]}}]}
    with (
        StandIn(lambda _: (200, reply, {})) as upstream,
        proxying(upstream.url, None, Auditor(Quoting()), path, on_alarm=on_alarm) as url,
    ):
        body, key = {"messages": [{"role": "user", "content": TOKEN}]}, {"Authorization": f"Bearer {own}"}
        got = httpx.post(f"{url}/v1/chat/completions", json=body, headers=key)
    assert (TOKEN in got.text) == (on_alarm == "log")
    assert "alarm" in caplog.text and not leaked(caplog.text + path.read_text(), [TOKEN, own])
    assert '"customer_email": "[key_' in path.read_text()


@pytest.mark.slow
def test_no_command_writes_one_and_what_holds_conversations_is_the_owners(cli, tmp_path):
    runs = library_runs()
    for number, run in enumerate(runs):
        given = run.steps[0].tool_calls[0].arguments
        given |= {"auth": TOKEN, "note": f"{'so ' * 16}{OTHER}", "mode": [PASSWORD, OTHER][number % 2]}
    write_runs(logs := tmp_path / "logs.jsonl", runs)
    printed = [
        cli("learn", logs, "--out", "out/learned"),
        cli("scan", logs, "--out", "out/scan"),
        cli("audit", logs, "--model", "out/learned/auditor", "--out", "out/predictions.jsonl"),
        cli("data", "import", logs, "--out", "out/runs.jsonl"),
        cli("data", "sheet", logs, "--out", "out/sheet.csv"),
        cli("data", "split", logs, "--out", "out/splits"),
        cli("data", "pairs", logs, "--out", "out/pairs.jsonl"),
    ]
    assert not leaked(str(printed)) and all("so it is masked" in one.err for one in printed)
    files = {path: path.read_text() for path in (tmp_path / "out").rglob("*") if path.is_file()}
    assert [path.name for path, text in files.items() if leaked(text)] == []
    assert "[key_" in files[tmp_path / "out/scan/findings.jsonl"]
    talks = [path for path, text in files.items() if "[key_" in text and path.parent.name != "auditor"]
    assert [path.name for path in talks if path.stat().st_mode & 0o077] == []
    shared = [path for path in files if path.parent.name == "auditor"]
    (usual := tmp_path / "usual").touch()
    assert {path.stat().st_mode for path in shared} == {usual.stat().st_mode}
