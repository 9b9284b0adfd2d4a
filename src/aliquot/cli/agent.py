import os
from argparse import Namespace
from functools import partial
from pathlib import Path

from aliquot.agent.context import AgentSettings
from aliquot.agent.devices.driver_root import DriverRoot
from aliquot.agent.devices.sharing import SharingSettings
from aliquot.agent.server import run_agent
from aliquot.cli.cluster import add_cluster
from aliquot.cli.options import (
    AGENT_PORT,
    Parser,
    add_namespace,
    add_plugin_config_map,
    add_status_address,
)
from aliquot.cli.paths import add_path
from aliquot.kube.kubeconfig import ClusterChoice
from aliquot.model.names import DEFAULT_NAMESPACE
from aliquot.model.sharing import PROFILE_LABEL
from aliquot.serving.lifetime import serve
from aliquot.serving.status import Address
from aliquot.tools.files.cluster_file import read_config
from aliquot.tools.files.plugin_config import profiles_of_config_map, read_profiles

EXAMPLE = "aliquot agent --node gpu-1"

_PATHS = (
    ("--host-root", "/", "where the agent sees the node's root, or at least its dev/"),
    ("--driver-root", None, "where it sees the driver's files (default: it looks for them)"),
    ("--host-driver-root", None, "where the host has those (default: by --host-root)"),
    ("--cdi-spec", None, "a ready-made base spec, in place of running nvidia-ctk"),
    ("--kubelet-dir", "/var/lib/kubelet", "holds device-plugins/"),
    ("--cdi-dir", "/var/run/cdi", "where the container runtime looks for specs"),
    ("--state-dir", "/var/lib/aliquot", "for the limiter; the same path on the host"),
    ("--run-dir", "/run/aliquot", "for Grant and Usage files; the same path on the host"),
)


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "--node",
        default=os.environ.get("NODE_NAME") or os.uname().nodename.lower(),
        metavar="NAME",
        help="this node (default: NODE_NAME, or the host's name)",
    )
    parser.add_argument(
        "--guard-only",
        action="store_true",
        help="only guard the replicas of NVIDIA's own device plugin; it starts as guard: observe",
    )
    parser.add_argument(
        "--config", metavar="FILE", help="aliquot's config (default: that of the running control)"
    )
    add_namespace(parser, "aliquot's own namespace", DEFAULT_NAMESPACE)
    add_status_address(parser, AGENT_PORT)
    for path in _PATHS:
        add_path(parser, *path)
    parser.add_argument(
        "--driver-cdi-spec", metavar="PATH", help="as --cdi-spec, but below the driver root"
    )
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--device-plugin-config",
        metavar="PATH",
        help="NVIDIA's config: a bare file, a ConfigMap or its mounted folder, or Helm values",
    )
    add_plugin_config_map(source, "or that ConfigMap in the cluster")
    parser.add_argument(
        "--default-profile", metavar="NAME", help=f"for a node without the label {PROFILE_LABEL}"
    )
    add_cluster(parser)


def _driver_root(options: Namespace) -> DriverRoot | None:
    seen, on_host, host = options.driver_root, options.host_driver_root, options.host_root
    if seen is None:
        return DriverRoot(host, on_host, host) if on_host else None
    usual = Path("/", seen.relative_to(host)) if seen.is_relative_to(host) else seen
    return DriverRoot(seen, on_host or usual, host)


def run(options: Namespace) -> int:
    file = options.device_plugin_config
    settings = AgentSettings(
        cluster=ClusterChoice(options.kubeconfig, options.context),
        node=options.node,
        own_namespace=options.namespace,
        own_pod=os.environ.get("POD_NAME", ""),
        config=read_config(options.config, options.namespace) if options.config else None,
        guard_only=options.guard_only,
        address=Address(
            options.http_host, options.http_port or AGENT_PORT, bool(options.http_port)
        ),
        host_root=options.host_root,
        driver_root=_driver_root(options),
        cdi_spec=options.cdi_spec,
        driver_cdi_spec=options.driver_cdi_spec,
        kubelet_folder=options.kubelet_dir,
        cdi_folder=options.cdi_dir,
        state_folder=options.state_dir,
        run_folder=options.run_dir,
        sharing=SharingSettings(
            read_file=partial(read_profiles, file) if file else None,
            config_map=options.device_plugin_configmap,
            parse_config_map=profiles_of_config_map,
            default_profile=options.default_profile,
        ),
    )
    serve(lambda: run_agent(settings))
    return 0
