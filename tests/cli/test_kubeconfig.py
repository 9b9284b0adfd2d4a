"""Several kubeconfigs give the cluster, the user and the namespace that kubectl takes from them."""

import json
import subprocess

import httpx2
import pytest

from aliquot.kube.kubeconfig import ClusterChoice, open_connection
from aliquot.model.errors import BadInputError
from tests.support import downloads


def whole(name, current):
    """Each has its own values under the same names, and a token file beside it."""
    context = {"cluster": "c", "user": "u", "namespace": name}
    return {
        "current-context": current,
        "contexts": [{"name": name, "context": context}],
        "clusters": [{"name": "c", "cluster": {"server": f"https://{name}.test"}}],
        "users": [{"name": "u", "user": {"tokenFile": "token"}}],
    }


FILES = {
    "a": json.dumps(whole("a", "a")).encode(),
    "b": json.dumps(whole("b", "b")).encode(),
    "blank": json.dumps(whole("blank", "")).encode(),
    "powershell": json.dumps(whole("powershell", "powershell")).encode("utf-16"),
    "choice": b"current-context: b",
    "empty": b"",
}


@pytest.mark.parametrize(
    "order", ["a b", "b a", "blank a", "a blank", "empty absent a", "choice a b", "powershell a"]
)
def test_the_first_file_to_set_a_value_wins(order, tmp_path, monkeypatch):
    for name, content in FILES.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "config").write_bytes(content)
        (tmp_path / name / "token").write_text(name)
    files = ":".join(f"{tmp_path}/{name}/config" for name in order.split())
    monkeypatch.setenv("KUBECONFIG", files)
    view = [downloads.kubernetes() / "bin/kubectl", "config", "view", "--minify", "-ojson"]
    expected = json.loads(subprocess.check_output(view))
    server = expected["clusters"][0]["cluster"]["server"]

    client, namespace = open_connection(ClusterChoice(), 1)
    assert (client.base_url, namespace) == (server, expected["contexts"][0]["context"]["namespace"])
    request = next(client.auth.auth_flow(httpx2.Request("GET", server)))
    assert request.headers["Authorization"] == f"Bearer {client.base_url.host.split('.')[0]}"


@pytest.mark.parametrize(
    ("kind", "key"),
    [("cluster", "certificate-authority"), ("user", "client-certificate"), ("user", "client-key")],
)
def test_a_missing_certificate_is_named(kind, key, tmp_path):
    content = whole("a", "a")
    content[f"{kind}s"][0][kind][key] = "gone.pem"
    (tmp_path / "config").write_text(json.dumps(content))
    with pytest.raises(BadInputError, match=f"{key} is {tmp_path}/gone.pem, which is missing"):
        open_connection(ClusterChoice(str(tmp_path / "config")), 1)
