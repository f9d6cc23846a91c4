"""`route`, `data debates` and `eval router`."""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from forewarn.base.errors import InputError
from forewarn.base.files.records import first_keys
from forewarn.base.files.storage import exclusive_folder, write_models
from forewarn.base.progress import log
from forewarn.cli.common import print_result, print_table, printable, refuse_overwrite
from forewarn.cli.options import REPLIES, AsJson, Cache, Limit, Output, Overrides, Seed, option, out_option
from forewarn.router import Router, Scene, Trace, read_scenes
from forewarn.router.config import load_router_config
from forewarn.router.judges import load_judge
from forewarn.router.labels import read_debates, summary_line, with_truth
from forewarn.router.panel import Panel
from forewarn.router.practice import simulated_debate
from forewarn.router.streets import doubtful_scenes, street_scenes

_SCENES = "An image with a JSON file of boxes, a folder of those, DriveLM's JSON, or scenes as JSON."
_CONFIG = "A YAML file, or a name in configs/router."
_TEST_SCENES, _LIVE_SCENES = 600, 12
# Most of those scenes need no debate.
_SAVINGS_SCALE = 5

Scenes = Annotated[Path | None, option(f"{_SCENES} Default: generated streets.")]
Questions = Annotated[int | None, option("A sample of so many of each scene's questions.", min=1)]


def _sampled(scenes: list[Scene], questions: int | None, seed: int) -> list[Scene]:
    return [scene.with_sample(questions, seed) for scene in scenes] if questions else scenes


def route(
    source: Annotated[Path, typer.Argument(help=_SCENES)],
    overrides: Overrides = None,
    question: Annotated[
        list[str] | None, option("Repeat it. Default: the scene's, or generated ones.", "--question", "-q")
    ] = None,
    boxes: Annotated[Path | None, option("An image's boxes. Default: the .json beside it.")] = None,
    config: Annotated[str, option(_CONFIG)] = "cpu",
    judge: Annotated[str | None, option("A trained judge's folder, any chat model, or `count`.")] = None,
    traces: Annotated[Path, option("Each request's record is added to it.")] = Path("runs/traces.jsonl"),
    limit: Limit = None,
    questions: Questions = None,
    seed: Seed = 0,
    as_json: Annotated[bool, option("Print each trace as a JSON line.", "--json")] = False,
) -> None:
    """Debate a driving scene's risk, and have the right expert answer questions about it."""
    scenes = _sampled(read_scenes(source, boxes)[:limit], questions, seed)
    router, counts = Router.load(config, overrides or (), judge=judge, traces=traces), Counter[str]()
    for scene in scenes:
        for trace in router.route_all(scene, question or ()):
            counts[trace.status] += 1
            print(json.dumps(trace.model_dump()) if as_json else _told(trace), flush=True)
    log.info(f"The traces are in {traces}; open them with `forewarn view`")
    if counts["failed"]:
        raise InputError(f"{counts['failed']} of {counts.total()} questions got no answer; check the experts")


def _told(trace: Trace) -> str:
    ended = {None: "unresolved", 0: "by the measurements"}.get(trace.t_s, f"after round {trace.t_s}")
    decision = f"{trace.r_hat_k} ({ended}), boxes {trace.boxes}, {trace.e_k or 'no'} expert"
    marks = [*trace.flags, *["for review"] * trace.review]
    lines = [
        f"{trace.scene.id}: {trace.question.text if trace.question else 'no question'}",
        f"  {decision}" + (f" [{', '.join(marks)}]" if marks else "") if trace.r_hat_k else "",
        f"  {trace.answer or f'failed: {trace.error}'}",
    ]
    return "\n".join(map(printable, filter(None, lines)))


def debates(
    overrides: Overrides = None,
    output: Output = Path("debates.jsonl"),
    scenes: Scenes = None,
    config: Annotated[str | None, option(f"Real debaters. {_CONFIG} Default: scripted ones.")] = None,
    good_enough: Annotated[
        float | None, option("Label by the smallest expert that reaches this ROUGE-L.", min=0, max=100)
    ] = None,
    limit: Limit = None,
    questions: Questions = None,
    seed: Seed = 0,
    cache: Cache = REPLIES,
) -> None:
    """Labelled debates, to train, calibrate or test a judge. The same command resumes after a kill."""
    refuse_overwrite([output], [str(scenes)] if scenes else [])
    if output.is_file() and output.stat().st_size and not first_keys(output) >= {"key", "rounds"}:
        raise InputError(f"{output} exists and does not hold debates; choose another output")
    if good_enough is not None and not config:
        raise InputError("--good-enough needs real experts; add --config")
    settings = load_router_config(config or "cpu", overrides or ())
    streets = [] if scenes else street_scenes(limit or _TEST_SCENES, f"data{seed}", poorly_measured=0.5)
    found = read_scenes(scenes)[:limit] if scenes else streets
    from forewarn.router.training.real_debates import recorded_debates

    if config:
        made = recorded_debates(_sampled(found, questions, seed), Panel(settings, cache), good_enough)
    else:
        made = [simulated_debate(with_truth(scene), settings.debate.rounds, seed) for scene in found]
    write_models(output, made)
    kind = "model-labelled " if good_enough is not None else "" if config else "simulated "
    print(f"{output}: {len(made)} {kind}debates ({summary_line(made)})")


def evaluate_router(
    overrides: Overrides = None,
    model: Annotated[str | None, option("The judge: its folder, or any chat model.")] = None,
    config: Annotated[str | None, option(f"Run real debaters and experts. {_CONFIG}")] = None,
    scenes: Scenes = None,
    debates: Annotated[Path | None, option("Recorded debates. Default: scripted ones.")] = None,
    limit: Limit = None,
    questions: Questions = None,
    out: Annotated[Path, out_option("The folder for the figures, plot and traces.")] = Path("runs/router"),
    seed: Seed = 0,
    cache: Cache = REPLIES,
    as_json: AsJson = False,
) -> None:
    """Score a judge, or the whole router, beside cheap ways to choose an expert."""
    import rouge_score  # noqa: F401  A missing extra should fail before any work.

    from forewarn.router.evaluation import benchmark

    if debates and (config or scenes):
        raise InputError("--debates replays a recording, so leave out --config and --scenes")
    settings, notes = load_router_config(config or "cpu", overrides or ()), []
    count = limit or (_LIVE_SCENES if config else _TEST_SCENES)
    generate, generated = doubtful_scenes if config else street_scenes, not (scenes or debates)
    found = read_scenes(scenes)[:limit] if scenes else generate(count, f"test{seed}") if generated else []
    found = [with_truth(scene) for scene in _sampled(found, questions, seed)]
    recorded = read_debates(debates)[:limit] if debates else []
    if not (config or debates):
        recorded = [simulated_debate(scene, settings.debate.rounds, seed) for scene in found]
    if any(debate.simulated for debate in recorded):
        notes.append("The debaters are scripted, so these figures are simulated.")
    with exclusive_folder(out):
        judge = load_judge(settings.judge.replaced(model), settings.timeout, cache)
        if config:
            cases = benchmark.live_cases(found, Panel(settings, cache), judge, out)
        else:
            cases = benchmark.recorded_cases(recorded, judge, settings)
            notes.append(
                f"No vision model ran. Costs take a call to one as {benchmark.NOMINAL_TOKENS:,} tokens, "
                "and seconds are the judge's alone."
            )
        more = {}
        if generated and not config:
            more["savings"] = benchmark.routing_savings(judge, _SAVINGS_SCALE * count, settings.debate, seed)
        scores = benchmark.report(cases, judge, out, notes, seed, **more)
    print_result(scores, as_json, _print_policies)


def _print_policies(scores: dict[str, Any]) -> None:
    titles = {
        "risk_accuracy": "Accuracy",
        "high_routed_low": "High to small",
        "bleu_4": "BLEU-4",
        "rouge_l": "ROUGE-L",
        "spice": "SPICE",
        "cost": "Cost",
        "seconds": "Seconds",
    }
    shown = [key for key in titles if scores["policies"]["router"][key] is not None]
    rows = {}
    for name, policy in scores["policies"].items():
        mix = ", ".join(f"{share:.0f}" for share in policy["experts"].values())
        rows[name.replace("_", " ")] = [*(f"{policy[key]:.2f}" for key in shown), mix]
    print_table([*(titles[key] for key in shown), "Small, medium, large"], rows)
    for key in ("debates", "rounds", "best_rule_accuracy", "swap_agreement", "order_agreement", "malformed"):
        if scores[key] is not None:
            print(f"{key.replace('_', ' ')}: {scores[key]:g}")
    if scores["follows"]["debates"]:
        print("follows: alpha {alpha:g}, beta {beta:g}, neither {neither:g}".format(**scores["follows"]))
    if savings := scores.get("savings"):
        _print_savings(savings)
    print(*scores["notes"], sep="\n")


def _print_savings(savings: dict[str, Any]) -> None:
    print(
        "\nOf {scenes} streets, {poorly_measured:g}% are poorly measured and {debated:g}% debated. At the "
        "`{prices}` prices a question costs {cost:g}, and {always_largest:g} with the largest expert alone. "
        "{high_routed_low:g}% of High scenes go to the smallest.".format(**savings)
    )
    if even := savings["stops_paying_at"]:
        print(f"Routing stops paying when {even:.0f}% of the scenes are debated.")
    if doubt := savings["in_doubt"]:
        keys = ("risk_accuracy", "high_routed_low", "rounds")
        rows = {
            name.replace("_", " "): ["" if policy.get(key) is None else f"{policy[key]:.2f}" for key in keys]
            for name, policy in doubt["policies"].items()
        }
        print(f"On the {doubt['scenes']} scenes in doubt:")
        print_table(["Accuracy", "High to small", "Rounds"], rows)
