"""What Helm makes of the chart, with no cluster."""

import json
import re
import subprocess

import msgspec
import pytest
import yaml

from aliquot import __version__
from aliquot.cli import agent, console, control, mps
from aliquot.cli.options import AGENT_PORT, CONSOLE_PORT, CONTROL_PORT, WEBHOOK_PORT, Parser
from aliquot.control.manifests.policies import admission_policies
from aliquot.control.manifests.webhooks import webhook_configuration
from aliquot.model.config import Config
from aliquot.model.installation import WEBHOOK_SECRET, WEBHOOK_SERVICE
from aliquot.model.names import DEFAULT_NAMESPACE, NODE_LABEL
from aliquot.model.tokens import USAGE_ACCOUNT
from charts.generate import generated_files
from tests.support import downloads
from tests.support.commands import CHART, MONITORING, ROOT
from tests.support.manual import blocks

EVERYTHING = {
    "mps": {"enabled": True},
    "agent": {"cdiSpec": "a.json", "devicePluginConfig": {"configMap": "gpu-operator/sharing"}},
    "monitoring": {"prometheus": {"enabled": True}, "dashboard": {"enabled": True}},
}
CERT_MANAGER = {"certificate": {"certManager": {"enabled": True}}}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def helm_template(values, *flags, namespace=DEFAULT_NAMESPACE):
    command = [downloads.helm(), "template", "aliquot", CHART, "-n", namespace, "-f-", *flags]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def rendered(values=None, *flags, **where):
    """By `Kind/name`."""
    result = helm_template(values or {}, *flags, **where)
    assert (result.returncode, result.stderr) == (0, "")
    objects = filter(None, yaml.safe_load_all(result.stdout))
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in objects}


def pod_of(workload):
    return workload["spec"]["template"]["spec"]


def test_the_generated_files_are_current():
    for path, content in generated_files().items():
        assert path.read_text() == content, f"{path.name} has fallen behind; run `make format`"


def test_it_passes_helms_linter_and_has_the_packages_version():
    subprocess.run([downloads.helm(), "lint", "--strict", "--quiet", CHART], check=True)
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__
    for file in ("Dockerfile", "docs/admin/install.md"):
        assert set(re.findall(r"/aliquot:(\S+)", (ROOT / file).read_text())) == {__version__}


def test_two_renders_are_identical_and_hold_no_certificate():
    first, second = (helm_template(EVERYTHING).stdout for _ in range(2))
    assert first == second and "caBundle" not in first
    assert rendered()[f"Secret/{WEBHOOK_SECRET}"].keys() == {"apiVersion", "kind", "metadata"}


@pytest.mark.parametrize("scope", ["all", "labelled"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"nvidiaGpu": "ignore", "exemptNamespaces": []},
        {"nvidiaGpu": "schedule-only", "exemptNamespaces": ["123", "null", "ours"]},
    ],
    ids=str,
)
def test_admission_is_what_the_product_would_register(scope, settings):
    def to_service(path):
        return {"service": {"namespace": "ours", "name": WEBHOOK_SERVICE, "path": path}}

    objects = rendered({"config": {"scope": scope, **settings}}, namespace="ours")
    given = yaml.safe_load(objects["ConfigMap/aliquot-config"]["data"]["config.yaml"])
    assert given == {"scope": scope, **settings}
    config = msgspec.convert(given, Config).exempting("ours")
    for each in (webhook_configuration(config, to_service), *admission_policies("ours", config)):
        assert objects[f"{each['kind']}/{each['metadata']['name']}"] == each


@pytest.mark.parametrize(
    ("root", "folders"),
    [
        ("", ["/"]),
        (None, ["/"]),
        ("/", ["/"]),
        ("/run/nvidia/driver/", ["/run/nvidia", "/dev"]),
        ("/home/kubernetes/bin/nvidia", ["/home/kubernetes/bin/nvidia", "/dev"]),
    ],
)
def test_the_agent_sees_the_driver_and_the_hosts_devices_at_their_own_paths(root, folders):
    spec = pod_of(rendered({"agent": {"driverRoot": root}})["DaemonSet/aliquot-agent"])
    sources = {volume["name"]: volume.get("hostPath") for volume in spec["volumes"]}
    (container,) = spec["containers"]
    seen = {each["mountPath"]: sources[each["name"]] for each in container["volumeMounts"]}
    on_host = {path: source["path"] for path, source in seen.items() if path.startswith("/host")}
    assert on_host == {f"/host{folder}".rstrip("/"): folder for folder in folders}
    named = [flag for flag in container["args"] if flag.startswith("--driver-root")]
    assert named == [f"--driver-root=/host{root}".rstrip("/")] * bool(root)


@pytest.mark.parametrize("values", [EVERYTHING, CERT_MANAGER, {"guardOnly": True}])
def test_each_server_takes_the_arguments_that_it_is_given(values):
    commands = {"control": control, "agent": agent, "mps": mps, "console": console}
    ports = {"control": [WEBHOOK_PORT, CONTROL_PORT], "agent": [AGENT_PORT], "mps": []}
    ports["console"] = [CONSOLE_PORT]
    workloads = [each for each in rendered(values).values() if "template" in each.get("spec", ())]
    assert workloads
    for workload in workloads:
        container = pod_of(workload)["containers"][0]
        name, *arguments = container["args"]
        commands[name].add_arguments(parser := Parser())
        parser.parse_command(arguments)
        assert [each["containerPort"] for each in container.get("ports", ())] == ports[name]
        mounted = {m["name"] for c in pod_of(workload)["containers"] for m in c["volumeMounts"]}
        assert mounted == {volume["name"] for volume in pod_of(workload)["volumes"]}


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"gaurdOnly": True}, "gaurdOnly"),
        ({"guardOnly": "false"}, "guardOnly"),
        ({"agent": {"driverroot": "/"}}, "driverroot"),
        ({"agent": {"driverRoot": "run/nvidia"}}, "driverRoot"),
        ({"agent": {"devicePluginConfig": {"configMap": "sharing"}}}, "configMap"),
        ({"agent": {"nodeSelector": {"gpu": True}}}, "nodeSelector"),
        ({"control": {"resources": {"request": {}}}}, "request"),
        ({"config": {"scop": "all"}}, "scop"),
        ({"config": {"scope": "labeled"}}, "'labelled'"),
        ({"config": {"tolerations": [{"efect": "NoSchedule"}]}}, "efect"),
        ({"certificate": {"rotationSeconds": 0}}, "rotationSeconds"),
        ({"certificate": {"certManager": {"issuerRef": {"nam": "a"}}}}, "'nam'"),
        ({"imagePullSecrets": [{"nam": "a"}]}, "'nam'"),
        ({"agent": {"tolerations": [{"efect": "NoSchedule"}]}}, "efect"),
        ({"control": {"podSecurityContext": {"runAsUsr": 1}}}, "runAsUsr"),
        ({"control": {"podSecurityContext": {"seccompProfile": {"typ": "a"}}}}, "'typ'"),
        ({"control": {"affinity": {"nodeAfinity": {}}}}, "nodeAfinity"),
        ({"control": {"affinity": {"podAffinity": {REQUIRED: [{"topology": "a"}]}}}}, "topology"),
        # As a section whose lines are all commented out. These two would serve every namespace.
        ({"config": None}, "config"),
        ({"config": {"scope": None}}, "scope"),
        ({"agent": None}, "agent"),
        ({"agent": {"stateDir": None}}, "stateDir"),
    ],
    ids=str,
)
def test_a_mistake_in_the_values_is_refused_by_name(values, named):
    result = helm_template(values)
    assert result.returncode and "schema" in result.stderr and named in result.stderr


def test_kubernetes_own_settings_reach_the_pod_and_their_defaults_can_be_removed():
    nodes = {"matchExpressions": [{"key": "pool", "operator": "In", "values": ["system"]}]}
    pods = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"a": "b"}}}
    passed_on = {
        "tolerations": [{"key": "a", "operator": "Exists", "tolerationSeconds": 5}],
        "affinity": {
            "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [nodes]}},
            "podAntiAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": pods}]},
        },
    }
    removed = {"podSecurityContext": {"runAsUser": None}, "resources": None}
    values = {"control": passed_on | removed, "imagePullSecrets": [{"name": "a"}]}
    pod = pod_of(rendered(values)["Deployment/aliquot-control"])
    assert pod.items() >= passed_on.items() and pod["imagePullSecrets"] == [{"name": "a"}]
    assert "runAsUser" not in pod["securityContext"] and not pod["containers"][0]["resources"]


@pytest.mark.parametrize("version", ["v1.34.1", "v1.34.1-eks-113cf36", "v1.34.1+k3s1", "1.34.1"])
def test_the_schedulers_image_follows_the_clusters_version(version):
    deployment = rendered({}, f"--kube-version={version}")["Deployment/aliquot-control"]
    assert pod_of(deployment)["containers"][1]["image"].endswith("/kube-scheduler:v1.34.1")


def test_by_default_two_replicas_serve_only_what_is_labelled():
    objects = rendered()
    assert objects["Deployment/aliquot-control"]["spec"]["replicas"] == 2
    assert objects["PodDisruptionBudget/aliquot-control"]["spec"]["maxUnavailable"] == 1
    assert "labelled" in objects["ConfigMap/aliquot-config"]["data"]["config.yaml"]
    assert pod_of(objects["DaemonSet/aliquot-agent"])["nodeSelector"] == {NODE_LABEL: "true"}
    narrowed = rendered({"agent": {"nodeSelector": {"pool": "a"}}})["DaemonSet/aliquot-agent"]
    assert pod_of(narrowed)["nodeSelector"] == {NODE_LABEL: "true", "pool": "a"}


def test_the_history_is_on_a_volume_that_outlasts_the_release():
    def storage(**settings):
        objects = rendered({"console": {"storage": settings}})
        spec = pod_of(objects["Deployment/aliquot-console"])
        kinds = "PersistentVolumeClaim", "PersistentVolume"
        return spec, *(objects.get(f"{kind}/aliquot-history") for kind in kinds)

    spec, claim, volume = storage(className="fast")
    assert claim["spec"]["storageClassName"] == "fast" and not volume
    assert claim["metadata"]["annotations"] == {"helm.sh/resource-policy": "keep"}
    assert "initContainers" not in spec and "storageClassName" not in storage()[1]["spec"]
    spec, claim, volume = storage(node="n7")
    assert volume["spec"]["persistentVolumeReclaimPolicy"] == "Retain"
    assert '["n7"]' in json.dumps(volume["spec"]["nodeAffinity"])
    spec, claim, volume = storage(existingClaim="mine", node="n7")
    assert spec["volumes"][0]["persistentVolumeClaim"] == {"claimName": "mine"}
    assert not (claim or volume)
    names = rendered({"console": {"enabled": False}})
    assert not [name for name in names if re.search("console|history", name)]


def test_guard_only_installs_the_agent_and_nothing_that_admits_or_places():
    objects = rendered({"guardOnly": True, "mps": {"enabled": True}})
    assert {name.partition("/")[2] for name in objects} == {
        *(
            "aliquot-agent",
            "aliquot-agent-keeps-to-its-node",
            "aliquot-agent-keeps-to-its-pods",
            "aliquot-config",
            "aliquot-system",
        ),
        *("aliquot-keeps-its-priority", "aliquot-metrics-reader", "aliquot-usage"),
        *("aliquot-usage-reader", "aliquot-usage-relay", "aliquot-usage-viewer"),
    }
    assert "--guard-only" in pod_of(objects["DaemonSet/aliquot-agent"])["containers"][0]["args"]


def test_no_role_has_a_wildcard_or_reaches_another_secret():
    rules = [rule for each in rendered(EVERYTHING).values() for rule in each.get("rules", ())]
    assert "*" not in json.dumps(rules)
    (on_secrets,) = (rule for rule in rules if "secrets" in rule.get("resources", ()))
    assert on_secrets["resourceNames"] == [WEBHOOK_SECRET] and "create" not in on_secrets["verbs"]


@pytest.mark.parametrize("values", [EVERYTHING, CERT_MANAGER, {"guardOnly": True}])
def test_every_user_gets_only_rights_on_named_objects_and_a_policy_with_them(values):
    objects = rendered(values)
    roles = [
        f"{each['roleRef']['kind']}/{each['roleRef']['name']}"
        for each in objects.values()
        if any(subject["kind"] == "Group" for subject in each.get("subjects", ()))
    ]
    assert f"Role/{USAGE_ACCOUNT}" in roles
    assert all(rule["resourceNames"] for role in roles for rule in objects[role]["rules"])
    assert f"ValidatingAdmissionPolicyBinding/{USAGE_ACCOUNT}" in objects
    subjects = [subject for each in objects.values() for subject in each.get("subjects", ())]
    assert USAGE_ACCOUNT not in {subject["name"] for subject in subjects}


def test_the_service_monitor_scrapes_as_the_manuals_config_does():
    (job,) = map(yaml.safe_load, blocks(ROOT / "docs/admin/monitoring.md", "yaml"))
    assert rendered(EVERYTHING)["ServiceMonitor/aliquot"]["spec"]["endpoints"] == [
        {
            "port": "metrics",
            "scheme": job["scheme"],
            "honorLabels": job["honor_labels"],
            "tlsConfig": {"insecureSkipVerify": job["tls_config"]["insecure_skip_verify"]},
            "bearerTokenFile": job["authorization"]["credentials_file"],
        }
    ]


def test_prometheus_can_be_given_another_token():
    def endpoint(**settings):
        objects = rendered({"monitoring": {"prometheus": {"enabled": True, **settings}}})
        return objects["ServiceMonitor/aliquot"]["spec"]["endpoints"][0]

    assert endpoint(tokenFile="/narrow/token")["bearerTokenFile"] == "/narrow/token"
    from_secret = endpoint(tokenSecret="scraper")
    assert from_secret["authorization"]["credentials"] == {"name": "scraper", "key": "token"}
    assert "bearerTokenFile" not in from_secret and from_secret["scheme"] == "https"


@pytest.mark.parametrize("values", [{}, CERT_MANAGER])
def test_aks_is_told_to_leave_the_webhooks_selectors_alone(values):
    annotations = rendered(values)["MutatingWebhookConfiguration/aliquot"]["metadata"][
        "annotations"
    ]
    assert annotations["admissions.enforcer/disabled"] == "true"


def test_with_cert_manager_control_only_reads_a_mounted_secret():
    objects = rendered(CERT_MANAGER)
    assert not [name for name in objects if re.search("^Secret/|/aliquot-certificate$", name)]
    injected = objects["MutatingWebhookConfiguration/aliquot"]["metadata"]["annotations"]
    where, _, name = injected["cert-manager.io/inject-ca-from"].partition("/")
    certificate = objects[f"Certificate/{name}"]["spec"]
    assert certificate["dnsNames"] == [f"{WEBHOOK_SERVICE}.{where}.svc"]
    assert f"Issuer/{certificate['issuerRef']['name']}" in objects
    volume = pod_of(objects["Deployment/aliquot-control"])["volumes"][-1]
    assert volume["secret"]["secretName"] == certificate["secretName"]

    theirs = {"enabled": True, "issuerRef": {"name": "corporate", "kind": "ClusterIssuer"}}
    objects = rendered({"certificate": {"certManager": theirs}})
    assert objects[f"Certificate/{name}"]["spec"]["issuerRef"] == theirs["issuerRef"]
    assert not [name for name in objects if name.startswith("Issuer/")]


def test_the_rules_and_the_dashboard_arrive_unchanged():
    objects = rendered(EVERYTHING)
    files = (
        yaml.safe_load((MONITORING / f"{n}.yaml").read_text()) for n in ("alerts", "recording")
    )
    groups = [group for file in files for group in file["groups"]]
    assert objects["PrometheusRule/aliquot"]["spec"]["groups"] == groups
    dashboard = objects["ConfigMap/aliquot-dashboard"]["data"]["aliquot.json"]
    assert json.loads(dashboard) == json.loads((MONITORING / "dashboard.json").read_text())
    (endpoint,) = objects["ServiceMonitor/aliquot"]["spec"]["endpoints"]
    for name in ("aliquot-agent", "aliquot-control"):
        assert objects[f"Service/{name}"]["spec"]["ports"][0]["name"] == endpoint["port"]


def test_the_manual_names_every_value_and_config_key():
    def paths(mapping):
        for key, value in mapping.items():
            yield key
            if isinstance(value, dict) and key not in ("resources", "podSecurityContext", "labels"):
                yield from paths(value)

    keys = {field.encode_name for field in msgspec.structs.fields(Config)}
    keys |= set(paths(yaml.safe_load((CHART / "values.yaml").read_text())))
    manual = (ROOT / "docs/reference/values.md").read_text()
    assert {key for key in keys if not re.search(rf"[`.]{key}[`.:]|[{{ ]{key}: ", manual)} == set()
