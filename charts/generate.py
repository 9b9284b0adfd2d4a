"""Writes the parts of the chart that follow from the product's own tables.

`make format` runs this, and a test fails if the chart has fallen behind.
"""

import difflib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from aliquot.cli.options import EXTENDER_PORT
from aliquot.control.manifests import rbac
from aliquot.control.manifests.claims import device_class
from aliquot.control.manifests.policies import admission_policies, agent_policy, priority_policy
from aliquot.control.manifests.scheduler import scheduler_configuration
from aliquot.control.manifests.webhooks import webhook_configuration
from aliquot.control.server import EXTENDER_HOST
from aliquot.model.config import Config
from aliquot.model.installation import WEBHOOK_SERVICE
from charts.schema import values_schema

Object = dict[str, Any]

CHART = Path(__file__).resolve().parent / "aliquot"
NAMESPACE = "{{ .Release.Namespace }}"
_EXEMPT = "EXEMPT"  # stands for the whole list
_NOTICE = "{{- /* Written by charts/generate.py from src/aliquot/control/manifests. */}}\n"
_FULL = "not .Values.guardOnly"
_CERT_MANAGER = ".Values.certificate.certManager.enabled"
_LABELLED = 'eq (include "aliquot.scope" .) "labelled"'
_HAS_DRA = (
    'and (semverCompare ">=1.34.0-0" .Capabilities.KubeVersion.Version) '
    '(.Capabilities.APIVersions.Has "resource.k8s.io/v1")'
)
_IGNORING = 'eq (include "aliquot.nvidiaGpu" .) "ignore"'


def generated_files() -> dict[Path, str]:
    templates = {
        "_settings.tpl": _settings(),
        "accounts.yaml": _accounts(),
        "admission.yaml": _admission(),
    }
    files = {CHART / "templates/generated" / n: _NOTICE + text for n, text in templates.items()}
    schema = values_schema(yaml.safe_load((CHART / "values.yaml").read_text()))
    return files | {CHART / "values.schema.json": json.dumps(schema, indent=2) + "\n"}


def _settings() -> str:
    """The config keys that admission depends on, with the product's defaults."""
    usual = Config()
    exempt = f"(list {' '.join(map(json.dumps, usual.exempt_namespaces))})"
    scheduler = scheduler_configuration(NAMESPACE, f"http://{EXTENDER_HOST}:{EXTENDER_PORT}", None)

    def setting(key: str, default: str) -> str:
        return f'dig "{key}" {default} (.Values.config | default dict)'

    definitions = {
        "scope": f"{{{{ {setting('scope', json.dumps(usual.scope))} }}}}",
        "nvidiaGpu": f"{{{{ {setting('nvidiaGpu', json.dumps(usual.nvidia_gpu))} }}}}",
        "exemptNamespaces": f"{{{{ append ({setting('exemptNamespaces', exempt)}) "
        '.Release.Namespace | uniq | toJson | replace "\\",\\"" "\\", \\"" }}',
        "schedulerConfiguration": _yaml([scheduler]).removeprefix("---\n").rstrip(),
    }
    return "".join(
        f'\n{{{{- define "aliquot.{name}" -}}}}\n{body}\n{{{{- end }}}}\n'
        for name, body in definitions.items()
    )


def _accounts() -> str:
    agent = [each for each in rbac.agent_account(NAMESPACE) if each["kind"] != "Namespace"]
    source = ".Values.agent.devicePluginConfig.configMap"
    reader = rbac.plugin_config_access(
        NAMESPACE, *(f"{{{{ {part} {source} }}}}" for part in ("dir", "base"))
    )
    control = [
        _yaml([*rbac.control_account(NAMESPACE), *rbac.ticket_access(NAMESPACE)]),
        _either(_HAS_DRA, _yaml([device_class()])),
        _either(f"not {_CERT_MANAGER}", _yaml(rbac.certificate_access(NAMESPACE))),
        _either(source, _yaml(reader)),
        _either(".Values.console.enabled", _yaml(rbac.console_account(NAMESPACE))),
    ]
    always = [*agent, *agent_policy(NAMESPACE), *priority_policy(NAMESPACE)]
    return _yaml(always) + _either(_FULL, "".join(control))


def _admission() -> str:
    def to_service(path: str) -> Object:
        return {"service": {"namespace": NAMESPACE, "name": WEBHOOK_SERVICE, "path": path}}

    def lines(**settings: Any) -> list[str]:
        config = Config(exempt_namespaces=(_EXEMPT,), **settings)
        objects = [
            webhook_configuration(config, to_service),
            *admission_policies(NAMESPACE, config),
        ]
        return _yaml(objects).splitlines(keepends=True)

    labelled, everywhere = (
        _merged(_IGNORING, lines(scope=scope, nvidia_gpu="ignore"), lines(scope=scope))
        for scope in ("labelled", "all")
    )
    text = "".join(_merged(_LABELLED, labelled, everywhere))
    for form in (f"[{_EXEMPT}]", f'["{_EXEMPT}"]'):
        text = text.replace(form, '{{ include "aliquot.exemptNamespaces" . }}')
    injection = f"    cert-manager.io/inject-ca-from: {NAMESPACE}/{WEBHOOK_SERVICE}\n"
    return _either(
        _FULL, text.replace("\nwebhooks:", f"\n{_either(_CERT_MANAGER, injection)}webhooks:")
    )


def _merged(condition: str, if_true: list[str], if_false: list[str]) -> list[str]:
    """One template for two texts. Each place where they differ becomes one piece of the result."""
    pieces = []
    matcher = difflib.SequenceMatcher(None, if_true, if_false, autojunk=False)
    for relation, start, end, other_start, other_end in matcher.get_opcodes():
        ours, theirs = if_true[start:end], if_false[other_start:other_end]
        pieces += (
            ours if relation == "equal" else [_either(condition, "".join(ours), "".join(theirs))]
        )
    return pieces


def _either(condition: str, if_true: str, if_false: str = "") -> str:
    otherwise = f"{{{{- else }}}}\n{if_false}" if if_false else ""
    return f"{{{{- if {condition} }}}}\n{if_true}{otherwise}{{{{- end }}}}\n"


class _Dumper(yaml.SafeDumper):
    """Writes a list of words on one line, and shared parts in full."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_sequence(self, tag: str, sequence: Any, flow_style: Any = None) -> Any:
        is_words = all(isinstance(item, str) for item in sequence)
        return super().represent_sequence(tag, sequence, flow_style=is_words)


def _yaml(objects: Iterable[Object]) -> str:
    return yaml.dump_all(
        objects, Dumper=_Dumper, sort_keys=False, explicit_start=True, width=1 << 20
    )


if __name__ == "__main__":
    for path, content in generated_files().items():
        path.write_text(content)
