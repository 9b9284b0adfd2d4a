"""Finds a cluster and its credentials the way kubectl does."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from ssl import SSLContext
from typing import Any, NamedTuple
from urllib.request import getproxies

import httpx2
import msgspec
import yaml
from lightkube import ConfigError, KubeConfig
from lightkube.config import client_adapter

from aliquot.model.errors import BadInputError, UnavailableError

_SECTIONS = {"clusters": "cluster", "contexts": "context", "users": "user"}
_PATH_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_EXEC_VERSION_THAT_LIGHTKUBE_KNOWS = "client.authentication.k8s.io/v1beta1"

MakeTransport = Callable[[SSLContext], httpx2.AsyncBaseTransport]


class ClusterChoice(NamedTuple):
    kubeconfig: str | None = None
    context: str | None = None


def open_connection(
    choice: ClusterChoice, timeout: float, transport: MakeTransport | None = None
) -> tuple[httpx2.AsyncClient, str]:
    """The connection, and the namespace that the context names. A proxy rules `transport` out."""
    files = _kubeconfig_files(choice)
    source = ", ".join(map(str, files)) or "the service account"
    try:
        if files:
            config, cluster = _select(_merge(files), choice.context, source)
        else:
            config, cluster = KubeConfig.from_service_account(), {}
        single = config.get()
        assert single is not None
        parameters = client_adapter.ConnectionParams(
            timeout=httpx2.Timeout(timeout), proxy=cluster.get("proxy-url")
        )
        settings = parameters.httpx_params(single)
        if transport and not (parameters.proxy or getproxies()):
            settings["transport"] = transport(settings["verify"])
        client = httpx2.AsyncClient(**settings)
    except (ConfigError, OSError, ValueError, TypeError, LookupError, AttributeError) as error:
        raise BadInputError(
            f"{source}: not a usable kubeconfig ({error}); check it with: kubectl config view"
        ) from error
    if server_name := cluster.get("tls-server-name"):

        async def expect_name(request: httpx2.Request) -> None:
            request.extensions["sni_hostname"] = server_name

        client.event_hooks["request"].append(expect_name)
    return client, single.namespace or "default"


def has_kubeconfig() -> bool:
    try:
        return bool(_kubeconfig_files(ClusterChoice()))
    except UnavailableError:
        return False


def _kubeconfig_files(choice: ClusterChoice) -> list[Path]:
    if choice.kubeconfig:
        names = [choice.kubeconfig]
    else:
        names = (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
    files = [path for name in names if (path := Path(name).expanduser()).exists() and name]
    in_a_pod = not choice.kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ
    if not files and not in_a_pod:
        raise UnavailableError(
            f"no cluster: there is no kubeconfig at {', '.join(names)}; "
            "set KUBECONFIG, or pass --kubeconfig FILE"
        )
    return files


def _merge(files: list[Path]) -> dict[str, Any]:
    """The first file to define a name wins. Paths are relative to their own file."""
    merged: dict[str, Any] = {section: {} for section in _SECTIONS}
    for file in reversed(files):
        try:
            content = yaml.safe_load(file.read_bytes()) or {}
        except (yaml.YAMLError, RecursionError) as error:
            # The error's own text would quote the line, which may hold a token.
            mark = getattr(error, "problem_mark", None)
            place = f"{file}:{mark.line + 1}" if mark else file
            raise BadInputError(f"{place}: this kubeconfig is not valid YAML; repair it") from error
        if content.get("current-context"):
            merged["current-context"] = content["current-context"]
        for section, key in _SECTIONS.items():
            for entry in content.get(section) or ():
                merged[section][entry["name"]] = _anchored(entry.get(key) or {}, file.parent)
    return merged


def _anchored(settings: dict[str, Any], folder: Path) -> dict[str, Any]:
    folder = folder.absolute()
    paths = {key: str(folder / settings[key]) for key in _PATH_KEYS if settings.get(key)}
    if "/" in (plugin := settings.get("exec") or {}).get("command", ""):
        plugin["command"] = str(folder / plugin["command"])
    return settings | paths


def _select(
    merged: dict[str, Any], context_name: str | None, source: str
) -> tuple[KubeConfig, dict[str, Any]]:
    name = context_name or merged.get("current-context")
    if name not in merged["contexts"]:
        problem = f"there is no context {name!r}" if name else "no context is current"
        known = ", ".join(merged["contexts"]) or "none is defined"
        raise UnavailableError(f"no cluster: {source}: {problem}; pass --context ({known})")
    context = merged["contexts"][name]
    cluster = merged["clusters"].get(context.get("cluster"), {})
    if not cluster.get("server"):
        raise UnavailableError(f"no cluster: {source}: context {name} has no server; add one")
    user = merged["users"].get(context.get("user"), {})
    if user.get("exec"):
        user = user | {"exec": _adapted_exec(user["exec"])}
    chosen = {"cluster": "chosen", "user": "chosen", "namespace": context.get("namespace")}
    config = {
        "current-context": "chosen",
        "contexts": [{"name": "chosen", "context": chosen}],
        "clusters": [{"name": "chosen", "cluster": cluster}],
        "users": [{"name": "chosen", "user": user}],
    }
    try:
        return KubeConfig.from_dict(config), cluster
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from error


def _adapted_exec(plugin: dict[str, Any]) -> dict[str, Any]:
    """lightkube refuses v1, whose tokens look the same. The plugin still hears its own version."""
    info = {"kind": "ExecCredential", "apiVersion": plugin["apiVersion"]}
    told = {
        "name": "KUBERNETES_EXEC_INFO",
        "value": json.dumps(info | {"spec": {"interactive": False}}),
    }
    variables = [*(plugin.get("env") or ()), told]
    return plugin | {"apiVersion": _EXEC_VERSION_THAT_LIGHTKUBE_KNOWS, "env": variables}
