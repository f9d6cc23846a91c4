"""The router: it finds a scene's risk, by a debate if need be, and asks the expert for that risk."""

import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from itertools import compress
from os import PathLike
from pathlib import Path

from cachetools import LRUCache
from pydantic import ValidationError

from forewarn.auditor.calibration import CoverageWarner
from forewarn.base.errors import InputError, describe, with_kind
from forewarn.models import ModelFailure
from forewarn.router.config import TIERS, RouterConfig, load_router_config
from forewarn.router.debates import Cost, cited
from forewarn.router.deliberation import Outcome, deliberate, measured_outcome
from forewarn.router.footage import Footage, load_footage
from forewarn.router.judge_folder import JudgeSettings
from forewarn.router.judges import Judge, TrainedJudge, load_judge
from forewarn.router.panel import STOCK_QUESTIONS, Panel
from forewarn.router.scenes import CATEGORIES, RISKS, Question, Scene, possible_risks
from forewarn.router.traces import ANSWER_FLAGS, Trace, TraceFile, Try

_KEPT_DEBATES = 256
_FOR_REVIEW = {"unresolved", "contradiction", "fell_back_down", "damaged_handoff", "below_measurements"}
_PASSING_FAULTS = {"missing_assessment", "judge_failed", "deadline"}


class Router:
    """Sends each question about a scene to the expert for its risk. Any number of threads can share one."""

    def __init__(self, panel: Panel, judge: Judge, traces: str | PathLike[str]) -> None:
        self.panel, self.config, self.traces = panel, panel.config, TraceFile(Path(traces))
        self._settings = judge.settings if isinstance(judge, TrainedJudge) else JudgeSettings()
        self.judge = self._settings.count if self._settings.decider == "count" else judge
        self._debates = LRUCache[str, Future[Outcome]](_KEPT_DEBATES)
        self._lock, self._warn_once = threading.Lock(), CoverageWarner("limit on High scenes")

    @classmethod
    def load(
        cls,
        config: str | PathLike[str] | RouterConfig = "cpu",
        overrides: Sequence[str] = (),
        *,
        judge: str | PathLike[str] | None = None,
        traces: str | PathLike[str] = "runs/traces.jsonl",
    ) -> "Router":
        """`config` is a file or a shipped name, and `judge` replaces its judge's model."""
        settings = config if isinstance(config, RouterConfig) else load_router_config(config, overrides)
        TraceFile(Path(traces))  # Refuses a bad path before any model loads.
        chosen = settings.judge.replaced(judge)
        return cls(Panel(settings).loaded(), load_judge(chosen, settings.timeout), traces)

    def route(self, scene: Scene, question: Question | str, debate: Outcome | None = None) -> Trace:
        """If no expert answers, the trace's status is `failed`. Bad input raises, once it has been traced."""
        with self._request(scene) as (trace, files):
            trace.question = _question(question)
            files |= (footage := load_footage(scene)).files
            outcome, reused = (Outcome.model_validate(debate), True) if debate else self._decided(footage)
            self._answer(trace, footage, outcome, reused)
        return trace

    def route_all(
        self, scene: Scene, questions: Sequence[Question | str] | Question = (), *, redebates: int = 2
    ) -> Iterator[Trace]:
        """One debate for all the questions: those given, or else the scene's, or else generated ones.

        After a failed call or a missed deadline, the next question debates again, at most `redebates` times.
        """
        given: list[Question | str] = (
            [questions] if isinstance(questions, str | Question) else [*(questions or scene.questions)]
        )
        generated = [category for category in CATEGORIES for _ in range(self.config.questions_per_category)]
        footage, outcome, asked = None, None, list[str]()
        for number in range(len(given or generated)):
            with self._request(scene) as (trace, files):
                trace.question = _question(given[number]) if given else None
                files |= (footage := footage or load_footage(scene)).files
                if trace.question is None:
                    category = generated[number]
                    trace.question, trace.costs["question"] = self.panel.question(footage, category, asked)
                    asked.append(trace.question.text)
                    if trace.question.text in STOCK_QUESTIONS.values():
                        trace.flags.append("stock_question")
                if outcome and number <= redebates and _PASSING_FAULTS & set(outcome.flags):
                    outcome = None
                outcome, reused = (outcome, True) if outcome else self._decided(footage)
                self._answer(trace, footage, outcome, reused)
            yield trace

    def debate(self, scene: Scene) -> Outcome:
        """A debate, whatever the measurements say. It leaves no trace until `route` is given it."""
        return self._debated(load_footage(scene))[0].model_copy(deep=True)

    @contextmanager
    def _request(self, scene: Scene) -> Iterator[tuple[Trace, dict[str, bytes]]]:
        trace = Trace(scene=scene.model_copy(update={"questions": []}).model_copy(deep=True))
        started, files = time.perf_counter(), dict[str, bytes]()
        try:
            yield trace, files
        except ModelFailure as failure:
            trace.error = str(failure)
        except BaseException as error:
            trace.error = str(error) if isinstance(error, InputError) else with_kind(error)
            raise
        finally:
            trace.seconds = round(time.perf_counter() - started, 3)
            trace.review = trace.status == "failed" or bool(_FOR_REVIEW & set(trace.flags))
            self.traces.add(trace, files)

    def _decided(self, footage: Footage) -> tuple[Outcome, bool]:
        measured, held = measured_outcome(footage.scene, footage.key), self._settings.calibration
        in_doubt = footage.scene.in_doubt or (measured.risk == "Low" and held and held.doubts_measured_low)
        if self.config.debate.always or (in_doubt and self._settings.decider != "measurements"):
            return self._debated(footage)
        return measured, False

    def _debated(self, footage: Footage) -> tuple[Outcome, bool]:
        """The outcome, and whether it is reused from another request's debate."""
        with self._lock:
            reused = footage.key in self._debates
            pending = self._debates.setdefault(footage.key, Future())
        if reused:
            return pending.result(), True
        self._warn_once(self._settings.uncovered(footage.scene.source, self.config.debate.rounds))
        keep = False
        try:
            debater = partial(self.panel.assess, footage)
            outcome = deliberate(footage.scene, footage.key, debater, self.judge, self.config.debate)
            keep = not _PASSING_FAULTS & set(outcome.flags)
            pending.set_result(outcome)
            return outcome, False
        finally:
            if not pending.done():
                pending.set_exception(ModelFailure("the debate of this scene was interrupted"))
            if not keep:
                with self._lock:
                    self._debates.pop(footage.key, None)

    def _answer(self, trace: Trace, footage: Footage, outcome: Outcome, reused: bool) -> None:
        trace.scene_key, trace.debate_reused = footage.key, reused and outcome.sufficed_at != 0
        trace.costs["debate"] = Cost() if reused else outcome.cost
        if not _fits(outcome, footage):
            outcome = Outcome(scene_key=footage.key, flags=["damaged_handoff"])
        outcome = outcome.model_copy(deep=True)
        trace.rounds, trace.boxes = outcome.rounds, outcome.boxes
        trace.flags += outcome.flags
        trace.t_s, trace.r_hat_k = outcome.sufficed_at, outcome.risk
        wanted, question = RISKS.index(outcome.risk), trace.question.text if trace.question else ""
        # The judge sees only the cited boxes, so both debaters can hide a hazard from it.
        if wanted < RISKS.index(possible_risks(footage.scene.boxes)[0]):
            trace.flags.append("below_measurements")
        for tier in (*TIERS[wanted:], *(TIERS[:wanted][::-1] if self.config.fall_down else ())):
            try:
                reply, cost = self.panel.answer(tier, footage, question, outcome)
                trace.costs["expert"] = trace.costs.get("expert", Cost()) + cost
                if not reply.text.strip():
                    raise ModelFailure("its answer was empty")
            except ModelFailure as failure:
                trace.tries.append(Try(expert=tier, error=str(failure)))
                continue
            trace.tries.append(Try(expert=tier))
            trace.status, trace.e_k, trace.answer = "answered", tier, reply.text.strip()
            moved = TIERS.index(tier) - wanted
            trace.flags += compress(ANSWER_FLAGS, (moved > 0, moved < 0, reply.cut))
            return
        raise ModelFailure(
            "no expert answered: " + "; ".join(f"{one.expert}: {one.error}" for one in trace.tries)
        )


def _question(given: Question | str) -> Question:
    try:
        return Question.model_validate(given)
    except ValidationError as error:
        raise InputError(f"the question is empty or too long ({describe(error)}); write it again") from None


def _fits(outcome: Outcome, footage: Footage) -> bool:
    """Whether a debate is about these very images and boxes, and says what its last ruling said."""
    if outcome.sufficed_at == 0:
        return outcome == measured_outcome(footage.scene, footage.key)
    last = outcome.rounds[-1].ruling if outcome.rounds else None
    ruled = (last.risk, len(outcome.rounds)) if last and last.status == "sufficient" else ("High", None)
    as_ruled = (outcome.risk, outcome.sufficed_at) == ruled
    flagged = ("unresolved" in outcome.flags) == (outcome.sufficed_at is None)
    evidence = set(outcome.boxes) <= cited(outcome.rounds) <= footage.scene.numbers
    return outcome.scene_key == footage.key and as_ruled and flagged and evidence
