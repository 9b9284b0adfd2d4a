"""Finds a cluster and its credentials the way kubectl does.

The first file to set a value wins. The `kubernetes` package and kr8s both let a later one win.
"""

import json
import os
from collections import ChainMap
from collections.abc import Callable, MutableMapping
from pathlib import Path
from ssl import SSLContext
from typing import Any, NamedTuple
from urllib.request import getproxies

import httpx2
import msgspec
import yaml
from lightkube import ConfigError, KubeConfig
from lightkube.config import client_adapter
from lightkube.config.models import Cluster, User

from aliquot.model.errors import BadInputError, UnavailableError

_TLS_KEYS = "certificate-authority", "client-certificate", "client-key"
_PATH_KEYS = *_TLS_KEYS, "tokenFile"
_EXEC_VERSION_THAT_LIGHTKUBE_KNOWS = "client.authentication.k8s.io/v1beta1"
_CURRENT = "current-context", ""

_Entries = MutableMapping[tuple[str, str], Any]  # by kind and name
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
            # As for kubectl, the first file to set a value wins.
            config, cluster = _select(ChainMap(*map(_entries, files)), choice.context, source)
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


def _entries(file: Path) -> _Entries:
    try:
        content = yaml.safe_load(file.read_bytes()) or {}
    except (yaml.YAMLError, RecursionError) as error:
        # The error's own text would quote the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        place = f"{file}:{mark.line + 1}" if mark else file
        raise BadInputError(f"{place}: this kubeconfig is not valid YAML; repair it") from error
    entries: _Entries = {
        (kind, entry["name"]): _anchored(entry.get(kind) or {}, file.absolute().parent)
        for kind in ("cluster", "context", "user")
        for entry in content.get(f"{kind}s") or ()
    }
    if current := content.get("current-context"):
        entries[_CURRENT] = current
    return entries


def _anchored(settings: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Paths are relative to their own file."""
    paths = {key: str(folder / settings[key]) for key in _PATH_KEYS if settings.get(key)}
    if "/" in (plugin := settings.get("exec") or {}).get("command", ""):
        plugin["command"] = str(folder / plugin["command"])
    return settings | paths


def _select(merged: _Entries, wanted: str | None, source: str) -> tuple[KubeConfig, dict[str, Any]]:
    name = wanted or merged.get(_CURRENT, "")
    if ("context", name) not in merged:
        problem = f"there is no context {name!r}" if name else "no context is current"
        known = ", ".join(each for kind, each in merged if kind == "context") or "none is defined"
        raise UnavailableError(f"no cluster: {source}: {problem}; pass --context ({known})")
    context = merged["context", name]
    cluster, user = (merged.get((kind, context.get(kind)), {}) for kind in ("cluster", "user"))
    if not cluster.get("server"):
        raise UnavailableError(f"no cluster: {source}: context {name} has no server; add one")
    for key in _TLS_KEYS:  # The error from loading a certificate does not say which file it was.
        if (path := (cluster | user).get(key)) and not Path(path).exists():
            raise BadInputError(f"{source}: its {key} is {path}, which is missing; correct that")
    if user.get("exec"):
        user = user | {"exec": _adapted_exec(user["exec"])}
    config = KubeConfig.from_one(
        cluster=msgspec.convert(cluster, Cluster),
        user=msgspec.convert(user, User),
        namespace=msgspec.convert(context.get("namespace"), str | None),
    )
    return config, cluster


def _adapted_exec(plugin: dict[str, Any]) -> dict[str, Any]:
    """lightkube refuses v1, whose tokens look the same. The plugin still hears its own version."""
    info = {"kind": "ExecCredential", "apiVersion": plugin["apiVersion"]}
    told = {
        "name": "KUBERNETES_EXEC_INFO",
        "value": json.dumps(info | {"spec": {"interactive": False}}),
    }
    variables = [*(plugin.get("env") or ()), told]
    return plugin | {"apiVersion": _EXEC_VERSION_THAT_LIGHTKUBE_KNOWS, "env": variables}
