import base64
import json
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from aliquot.cli.options import Parser, add_installation, add_plugin_config_map
from aliquot.cli.values import explained
from aliquot.control.manifests.claims import device_class
from aliquot.control.manifests.policies import admission_policies
from aliquot.control.manifests.rbac import accounts, agent_account
from aliquot.control.manifests.scheduler import scheduler_configuration
from aliquot.control.manifests.webhooks import webhook_configuration
from aliquot.control.server import EXTENDER_HOST
from aliquot.model.errors import BadInputError
from aliquot.model.kueue import COVERED, USUAL_CARD_MIB, transformations
from aliquot.model.quantity import parse_slice_mib
from aliquot.tools.files.cluster_file import read_config

EXAMPLE = (
    "aliquot manifests admission --url https://HOST:8443 --ca-file ca.crt | kubectl apply -f -"
)
_KUEUE_STEPS = f"""\
# 1. Add this to controller_manager_config.yaml in Kueue's ConfigMap, and restart Kueue.
# 2. Give each ClusterQueue quotas for {" and ".join(COVERED)}.
# 3. Set `kueue: true` in aliquot's config.
# A whole card costs {{mib}}Mi here. Pass your largest card's memory as --card-memory."""


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "part",
        nargs="?",
        choices=("accounts", "admission", "scheduler", "device-class", "guard-only"),
        help="the objects to print",
    )
    parser.add_argument("--kueue", action="store_true", help="print Kueue's settings instead")
    add_installation(parser)
    target = parser.add_mutually_exclusive_group()
    target.add_argument("--url", help="admission: where the API server reaches the webhook")
    target.add_argument("--service", metavar="NAME", help="admission: or its Service, on port 443")
    parser.add_option("--ca-file", "FILE", "admission: the webhook's CA", Path)
    parser.add_argument("--kubeconfig", metavar="FILE", help="scheduler: if it runs outside a pod")
    parser.add_argument(
        "--card-memory",
        metavar="SIZE",
        type=explained(parse_slice_mib),
        default=USUAL_CARD_MIB,
        help="kueue: what a whole card costs; by default 80Gi",
    )
    add_plugin_config_map(parser, "accounts: let the agent read this ConfigMap")


def run(options: Namespace) -> int:
    if bool(options.part) == options.kueue:
        raise BadInputError(
            "name one of accounts, admission, scheduler, device-class, guard-only and --kueue"
        )
    config = read_config(options.config, options.namespace)
    if options.kueue:
        print(_KUEUE_STEPS.format(mib=options.card_memory))
        objects = [{"resources": {"transformations": transformations(options.card_memory)}}]
    elif options.part == "accounts":
        objects = accounts(options.namespace, options.device_plugin_configmap)
    elif options.part == "guard-only":
        objects = agent_account(options.namespace)
    elif options.part == "device-class":
        objects = [device_class()]
    elif options.part == "admission":
        webhooks = webhook_configuration(config, partial(_client_config, options))
        objects = [webhooks, *admission_policies(options.namespace, config)]
    else:
        url = f"http://{EXTENDER_HOST}:{options.extender_port}"
        objects = [scheduler_configuration(options.namespace, url, options.kubeconfig)]
    # The round trip separates shared parts, which YAML would otherwise write as aliases.
    print(yaml.safe_dump_all(json.loads(json.dumps(objects)), sort_keys=False), end="")
    return 0


def _client_config(options: Namespace, path: str) -> dict[str, Any]:
    if not options.ca_file or not (options.url or options.service):
        raise BadInputError(f"admission needs --ca-file, and --url or --service, as in: {EXAMPLE}")
    authority = options.ca_file.read_bytes()
    if b"BEGIN CERTIFICATE" not in authority or b"PRIVATE KEY" in authority:
        raise BadInputError(f"{options.ca_file}: give a PEM file with certificates and no key")
    trust = {"caBundle": base64.b64encode(authority).decode()}
    if options.service:
        service = {"namespace": options.namespace, "name": options.service, "path": path}
        return {"service": service} | trust
    return {"url": options.url.rstrip("/") + path} | trust
