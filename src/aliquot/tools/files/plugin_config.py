"""NVIDIA's device-plugin config, in each of the wrappings that users keep it in."""

from pathlib import Path
from typing import Any

from msgspec import structs

from aliquot.model.errors import BadInputError, FieldError, FieldPath
from aliquot.model.podspec import field_at
from aliquot.model.sharing import PluginConfig, Profiles, parse_plugin_config
from aliquot.model.validation import convert
from aliquot.tools.files.documents import Document, only_one, parse_documents, read_documents
from aliquot.tools.files.text import display_name

_BARE_KEYS = {"version", "flags", "sharing"}
# Where the plugin's own chart, and the GPU Operator's, keep the profiles and the MIG strategy.
_CHARTS: tuple[tuple[FieldPath, str, FieldPath], ...] = (
    (("config",), "map", ("migStrategy",)),
    (("devicePlugin", "config"), "data", ("mig", "strategy")),
)
_FIX = "give NVIDIA's `version: v1` config, a ConfigMap of such configs, or Helm values with them"


def read_profiles(name: str) -> Profiles:
    """`name` may also be a mounted ConfigMap: a folder with a file for each profile."""
    if Path(name).is_dir():
        files = [f for f in sorted(Path(name).iterdir()) if f.is_file() and f.name[0] != "."]
        if not files:
            raise BadInputError(f"{name}: this folder has no file; {_FIX}")
        return Profiles(name, {file.name: _profile(str(file)) for file in files})
    documents = read_documents(name)
    maps = [d for d in documents if field_at(d.value, ("kind",)) == "ConfigMap"]
    if len(maps or documents) != 1:
        found = f"{len(maps)} ConfigMaps" if maps else f"{len(documents)} documents"
        raise BadInputError(f"{display_name(name)}: this has {found}; {_FIX}")
    return profiles_in((maps or documents)[0])


def profiles_of_config_map(source: str, data: dict[str, str]) -> Profiles:
    """For one that was read from a cluster."""
    return Profiles(source, {key: _profile(f"{source}, {key}", text) for key, text in data.items()})


def profiles_in(document: Document) -> Profiles:
    value = document.value
    with document.locating_errors():
        if not isinstance(value, dict):
            raise FieldError((), f"this is no mapping; {_FIX}")
        if value.get("kind") == "ConfigMap":
            return Profiles(document.source, _embedded(document, ("data",)))
        if "kind" in value:
            raise FieldError(("kind",), f"{value['kind']!s:.63} is not ConfigMap; {_FIX}")
        for place, key, strategy_path in _CHARTS:
            is_chart = isinstance(field_at(value, place), dict) or field_at(value, strategy_path)
            if is_chart and not value.keys() & _BARE_KEYS:
                return _from_values(document, place, key, strategy_path)
        return Profiles(document.source, {}, fallback=parse_plugin_config(value))


def _from_values(
    document: Document, place: FieldPath, key: str, strategy_at: FieldPath
) -> Profiles:
    settings = field_at(document.value, place)
    settings = settings if isinstance(settings, dict) else {}
    if not settings.get(key) and settings.get("name"):
        raise FieldError(
            (*place, "name"), f"the profiles are in the ConfigMap {settings['name']}; give that"
        )
    strategy = field_at(document.value, strategy_at)
    named = {} if strategy and not settings.get(key) else _embedded(document, (*place, key))
    fallback = PluginConfig()
    # As a flag of the chart's, this wins over each profile's own.
    if strategy:
        try:
            fallback = parse_plugin_config({"flags": {"migStrategy": strategy}})
        except FieldError as error:
            raise FieldError(strategy_at, error.problem) from error
        for name, config in named.items():
            if isinstance(config, PluginConfig) and (key == "map" or not config.flags):
                named[name] = structs.replace(config, flags=config.flags | fallback.flags)
    return Profiles(document.source, named, str(settings.get("default") or "") or None, fallback)


def _embedded(document: Document, path: FieldPath) -> dict[str, PluginConfig | BadInputError]:
    try:
        texts = convert(field_at(document.value, path) or {}, dict[str, str])
    except FieldError as error:
        raise FieldError(
            (*path, *error.path), f"{error.problem}; begin a profile with |-"
        ) from error
    if not texts:
        raise FieldError(path, f"has no profile; {_FIX}")
    return {
        name: _profile(document.source, "\n" * document.line((*path, name)) + text)
        for name, text in texts.items()
    }


def _profile(source: str, text: str | None = None) -> PluginConfig | BadInputError:
    """Without its text, `source` is a file."""
    try:
        documents = read_documents(source) if text is None else parse_documents(text, source)
        document = only_one(documents, source, "a profile is empty; write `version: v1`")
        with document.locating_errors():
            return parse_plugin_config(document.value)
    except BadInputError as error:
        return error


def is_plugin_config(value: Any) -> bool:
    in_a_chart = any(field_at(value, (*place, key)) for place, key, _ in _CHARTS)
    return in_a_chart or (
        field_at(value, ("version",)) == "v1" and bool(value.keys() - {"version"})
    )
