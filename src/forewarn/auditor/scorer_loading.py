"""Loading what `--model` names: a folder, a hub name, a served model or a user's code."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from forewarn.auditor.folder import FORMATS, SETTINGS_FILE, Settings, read_settings, untrained_settings
from forewarn.auditor.own_scorers import as_scorer
from forewarn.auditor.serving import connecting, find_served, served_model
from forewarn.base.errors import InputError
from forewarn.base.files.storage import located, read_model
from forewarn.base.progress import log
from forewarn.base.user_code import anchored, call_named, code_version, is_reference
from forewarn.models import LanguageModel
from forewarn.models.client import Client
from forewarn.models.served import HostedModel
from forewarn.scorers.base import OWN_CODE, Scorer
from forewarn.scorers.cascade import BLEND_FILE, CASCADE, MODEL_FOLDER, Blend, CascadeScorer
from forewarn.scorers.language.hosted import HOSTED, HOSTED_FILE, HostedScorer, HostedSetup, TextFormat
from forewarn.scorers.language.prompts import Limits
from forewarn.scorers.learned.scorer import LEARNED, RULES_FILE, LearnedScorer

Opened = tuple[LanguageModel | HostedModel, Settings, str]

_HOSTED_LIMITS = Limits(context=32768, task=2048, step=2048, answer=4096)


@dataclass(frozen=True)
class Options:
    """The options of `Auditor.load`."""

    prompt_format: str | None
    limits: dict[str, int | None]
    template: str | None
    base_url: str | None
    served_name: str | None
    api_key: str | None
    timeout: float


def open_model(name: str, options: Options) -> Opened:
    if options.prompt_format not in (None, *FORMATS):
        raise InputError(f"no prompt format {options.prompt_format!r}; choose from {', '.join(FORMATS)}")
    if options.base_url is not None:
        return _open_served(name, options, Client(options.base_url, options.api_key, timeout=options.timeout))
    if options.served_name:
        raise InputError("a served name needs the server's address; add --base-url")
    settings = _settings(name, options)
    from forewarn.models.local import LocalModel

    return LocalModel.load(name), settings, name


def _settings(name: str, options: Options, server_context: int | None = None) -> Settings:
    wanted = options.prompt_format or ("think" if options.template is not None else None)
    trained = read_settings(name, options.prompt_format)
    if trained and not trained.is_language_model:
        # Such a folder may name code, which neither the hub nor a server may have us run.
        raise InputError(
            f"{name} has a `{trained.scorer}` scorer, which loads only from a local folder; "
            "read its forewarn.json, and give a copy that you trust as --model"
        )
    from forewarn.models.loading import context_size, load_config

    settings = trained or untrained_settings(name, wanted or "stream", server_context)
    if not trained:
        log.warning(f"warning: {name} has no {SETTINGS_FILE}, so it audits as an untrained model")
    settings = _adjusted(settings, options)
    if settings.limits.context > (size := context_size(load_config(name))):
        raise InputError(f"{name} reads at most {size} tokens; lower --max-context-tokens")
    return settings


def _adjusted(settings: Settings, options: Options) -> Settings:
    if options.template is not None and not settings.prompted:
        raise InputError("a prompt template is for a general chat model in the `think` format; leave it out")
    changes = {key: value for key, value in options.limits.items() if value is not None}
    with located("the limits on tokens"):
        limits = Limits.model_validate(settings.limits.model_dump() | changes)
    return settings.model_copy(update={"limits": limits, "template": options.template})


def _open_served(name: str, options: Options, client: Client) -> Opened:
    with connecting():
        listing = find_served(name, options.served_name, client)
        source, asks_think = listing.source, options.prompt_format == "think" or options.template is not None
        if not source or (asks_think and not (listing.reachable and read_settings(source))):
            return _open_hosted(listing.name, options, client, listing.context)
        if not listing.reachable:
            raise InputError(
                f"the server loaded {name} from {source}, which is not on this machine; give a copy of that "
                f"folder as --model, with --served-name {name} (its weights may be left out)"
            )
        settings = _settings(source, options, listing.context)
        return served_model(listing, source, settings, client), settings, source


def _open_hosted(name: str, options: Options, client: Client, context: int | None) -> Opened:
    if options.prompt_format == "stream":
        raise InputError(
            f"`stream` needs the tokenizer of {name}; give its folder as --model, or use `think`"
        )
    limits = _HOSTED_LIMITS
    if context:
        # Tokens are only estimated here, so leave a margin.
        room = min(limits.context, context * 3 // 4)
        limits = limits.model_copy(update={"context": room, "answer": min(limits.answer, room // 4)})
    log.info(f"{name} audits as a general chat model, in the `think` format")
    settings = Settings(prompt_format="think", limits=limits, base_model=name, prompted=True)
    return HostedModel(client, name), _adjusted(settings, options), name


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
