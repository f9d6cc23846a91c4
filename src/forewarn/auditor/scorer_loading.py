"""Loading the scorer and settings that `--model` names: a folder, a user's code or a language model."""

from collections.abc import Callable
from pathlib import Path

from forewarn.auditor.folder import SETTINGS_FILE, Settings, read_settings
from forewarn.auditor.model_loading import Opened, Options, open_model
from forewarn.auditor.own_scorers import as_scorer
from forewarn.base.errors import InputError
from forewarn.base.files.storage import read_model
from forewarn.base.progress import log
from forewarn.base.user_code import anchored, call_named, code_version, is_reference
from forewarn.models.client import Client
from forewarn.models.hosted import HostedModel
from forewarn.scorers.base import OWN_CODE, Scorer
from forewarn.scorers.cascade import BLEND_FILE, CASCADE, MODEL_FOLDER, Blend, CascadeScorer
from forewarn.scorers.language.hosted import HOSTED, HOSTED_FILE, HostedScorer, HostedSetup, TextFormat
from forewarn.scorers.learned.scorer import LEARNED, RULES_FILE, LearnedScorer

Loader = Callable[[Path, Options], Scorer]


def _stored_code(folder: Path, options: Options) -> Scorer:
    settings = read_settings(str(folder))
    if not (settings and settings.code):
        raise InputError(
            f"{folder / SETTINGS_FILE} names no code; "
            "make the folder with `forewarn calibrate --model file.py:Name --out DIR`"
        )
    log.info(f"{folder} runs the code in {settings.code}")
    return as_scorer(call_named(anchored(settings.code, folder)))


def _learned(folder: Path, options: Options) -> Scorer:
    if (folder / RULES_FILE).is_file():
        log.info(f"{folder} runs the code in {folder / RULES_FILE}")
    return LearnedScorer.load(folder)


def _hosted(folder: Path, options: Options) -> Scorer:
    setup = read_model(folder / HOSTED_FILE, HostedSetup)
    if options.base_url is None:
        raise InputError(f"{folder} asks the hosted model {setup.model}; give its server as --base-url")
    client, name = Client(options.base_url, options.api_key, timeout=options.timeout), options.served_name
    scorer = HostedScorer(
        HostedModel(client, name or setup.model), TextFormat(setup.limits, setup.template), setup.model
    )
    scorer.risk_from = setup.risk_from
    return scorer


def _cascade(folder: Path, options: Options) -> Scorer:
    blend = read_model(folder / BLEND_FILE, Blend)
    if not (folder / MODEL_FOLDER / SETTINGS_FILE).is_file():
        raise InputError(f"{folder / MODEL_FOLDER} holds no finished model; restore the folder")
    if (folder / MODEL_FOLDER / HOSTED_FILE).is_file():
        return CascadeScorer(_learned(folder, options), _hosted(folder / MODEL_FOLDER, options), blend)
    model, settings, name = open_model(str(folder / MODEL_FOLDER), options)
    return CascadeScorer(_learned(folder, options), settings.build_scorer(model, name), blend)


LOADERS: dict[str, Loader] = {OWN_CODE: _stored_code, LEARNED: _learned, CASCADE: _cascade, HOSTED: _hosted}
"""By the `scorer` of a local folder's settings. Anything that is not such a folder is a language model."""


def open_scorer(name: str, options: Options) -> tuple[Scorer, Settings, str] | Opened:
    """The arguments of `Auditor`."""
    folder = Path(name)
    # A server's name for a model may hold a colon too.
    if is_reference(name) and not folder.is_dir() and (options.base_url is None or ".py:" in name):
        _refuse_prompt_options(name, options)
        scorer = as_scorer(call_named(name))
        settings = Settings(scorer=OWN_CODE, code=anchored(name, Path.cwd()))
    elif folder.is_dir() and (stored := read_settings(name)) and not stored.is_language_model:
        if stored.scorer not in LOADERS:
            raise InputError(
                f"{name} has a `{stored.scorer}` scorer, which is unknown here; upgrade Forewarn"
            )
        _refuse_prompt_options(name, options)
        scorer, settings = LOADERS[stored.scorer](folder, options), stored
    else:
        return open_model(name, options)
    if (options.base_url or options.served_name) and not scorer.server:
        raise InputError(f"{name} runs no model on a server; leave out --base-url and --served-name")
    if settings.code:
        settings.code_version = code_version(anchored(settings.code, folder))
    return scorer, settings, name


def _refuse_prompt_options(name: str, options: Options) -> None:
    given = {"--prompt-format": options.prompt_format, "--template": options.template}
    given_limits = {f"--max-{key}-tokens": value for key, value in options.limits.items()}
    if flags := [flag for flag, value in (given | given_limits).items() if value is not None]:
        raise InputError(f"{name} is not a language model; leave out {', '.join(flags)}")
