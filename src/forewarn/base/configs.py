"""YAML settings: a file or a shipped name, with `key=value` overrides."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from forewarn.base.errors import InputError, describe
from forewarn.base.files.text import read_text


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


Config = TypeVar("Config", bound=Section)


def load_config_file(
    kind: type[Config], config: str | Path, overrides: Sequence[str], *, folder: str, noun: str, manual: str
) -> Config:
    package = Path(__file__).parents[1]
    configs = package / "configs" if (package / "configs").is_dir() else package.parents[1] / "configs"
    shipped = {path.stem: path for path in sorted((configs / folder).glob("*.yaml"))}
    path = Path(config) if Path(config).is_file() else shipped.get(str(config))
    if path is None:
        raise InputError(f"no {noun} {config}; give a YAML file or one of {', '.join(shipped)}")
    settings = _parse(read_text(path), str(path))
    if not isinstance(settings, dict):
        raise InputError(f"{path}: expected keys and values, such as `model: NAME`")
    for override in overrides:
        _apply(override, settings)
    try:
        return kind.model_validate(settings)
    except ValidationError as error:
        where = f"{path} with its overrides" if overrides else path
        raise InputError(f"{where}: {describe(error)}; {manual} lists the settings") from None


class _Unquoted(str):
    """An unquoted YAML value, kept as text so that the field's type decides how it is parsed."""


def _own_types(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _own_types(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_own_types, value))
    with suppress(ValueError):
        if isinstance(value, _Unquoted):
            return yaml.safe_load(value) if value.isalpha() else json.loads(re.sub(r"^\.", "0.", value))
    return value


FreeOptions = Annotated[dict[str, Any], BeforeValidator(_own_types)]
"""Settings for another program. They have no field to give them a type, so numbers are read as in JSON."""


class _Loader(yaml.SafeLoader):
    """YAML's own rules would make 0100 octal and 1.10 a number, and let a repeated key replace the first."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                raise yaml.MarkedYAMLError(
                    problem=f"the key {key.value} is repeated", problem_mark=key.start_mark
                )
        return super().construct_mapping(node, deep)


for _tag in ("bool", "int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: _Unquoted(node.value))


def _parse(text: str, where: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        raise InputError(
            f"{where}{line}: invalid YAML ({getattr(error, 'problem', 'bad character')})"
        ) from None


def _apply(override: str, settings: dict[str, Any]) -> None:
    if not (parts := re.fullmatch(r"([\w.-]+)=(.*)", override, re.DOTALL)):
        raise InputError(f"cannot read the override {override!r}; write key=value or section.key=value")
    *sections, key = parts[1].split(".")
    for section in sections:
        if settings.get(section) is None:
            settings[section] = {}
        settings = settings[section]
        if not isinstance(settings, dict):
            raise InputError(f"cannot apply {override!r}: {section} is a value, not a section")
    settings[key] = _parse(parts[2], f"the override {override!r}")
