"""In a pod that we rewrite, a container that asked for no GPU gets none from its image."""

import copy

import pytest

from aliquot.admission.admit import admit_pod_update
from aliquot.model.config import Config
from tests.support.builders import SIDECAR, admitted, container, env, pod, workload

VOID = env(NVIDIA_VISIBLE_DEVICES="void")["env"]
OWN = env(A="1")["env"]


def manifest():
    from_elsewhere = {"envFrom": [{"configMapRef": {"name": "settings"}}]}
    first = [container("init", from_elsewhere), container("sidecar", SIDECAR)]
    others = container("logs", {"env": OWN}), container("tools", env(NVIDIA_VISIBLE_DEVICES="none"))
    return pod("p", container(memory="1Gi"), *others, spec={"initContainers": first})


def variables(raw):
    lists = "initContainers", "containers", "ephemeralContainers"
    return {c["name"]: c.get("env", []) for name in lists for c in raw["spec"].get(name, ())}


def from_this_release():
    return admitted(manifest()).object


def from_the_first_release():
    stored = from_this_release()
    for each in (*stored["spec"]["initContainers"], *stored["spec"]["containers"]):
        each["env"] = [variable for variable in each.get("env", ()) if variable not in VOID]
    return stored


def test_every_container_without_a_request_is_shown_no_gpu():
    assert variables(from_this_release()) == {
        "init": VOID,
        "sidecar": VOID,
        "main": [],
        "logs": OWN + VOID,
        "tools": env(NVIDIA_VISIBLE_DEVICES="none")["env"],
    }


def test_so_is_one_that_another_webhook_adds():
    stored = from_this_release()
    stored["spec"]["containers"].append(container("mesh"))
    again = admitted(stored, first_look=False).object
    assert variables(again) == variables(stored) | {"mesh": VOID}


def test_templates_and_pods_that_we_do_not_serve_keep_their_variables():
    for sent in (workload("Job", manifest()), pod("p", container("a"), container("b"))):
        assert admitted(sent).object == sent


@pytest.mark.parametrize("stored", [from_this_release, from_the_first_release])
def test_applying_a_pod_again_changes_no_variable(stored):
    assert variables(admit_pod_update(manifest(), stored(), Config()).object) == variables(stored())


def test_our_variable_returns_to_its_place_but_hides_no_change_by_the_author():
    def after_applying(given):
        sent = manifest()
        sent["spec"]["containers"][1]["env"] = given
        return variables(admit_pod_update(sent, from_this_release(), Config()).object)["logs"]

    assert after_applying(VOID + OWN) == OWN + VOID
    assert after_applying(env(A="2")["env"]) == env(A="2")["env"]


@pytest.mark.parametrize("stored", [from_this_release, from_the_first_release])
def test_only_a_new_debug_container_gains_the_variable(stored):
    old = stored()
    old["spec"]["ephemeralContainers"] = [{"name": "earlier"}]
    new = copy.deepcopy(old)
    new["spec"]["ephemeralContainers"].append({"name": "debugger"})
    result = admit_pod_update(new, old, Config()).object
    assert variables(result) == variables(old) | {"debugger": VOID}
