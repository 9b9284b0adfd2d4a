"""GitHub's workflow files, as far as they can be tried without GitHub."""

import os
import shutil
import subprocess

import pytest
import yaml

from aliquot import __version__
from tests.support import downloads
from tests.support.commands import CHART, ROOT

WORKFLOWS = ROOT / ".github/workflows"


def test_they_pass_actionlint_and_shellcheck():
    tools = downloads.actionlint()
    command = [tools / "actionlint", f"-shellcheck={tools}/shellcheck", *WORKFLOWS.iterdir()]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


@pytest.fixture
def package(tmp_path):
    shutil.copytree(CHART, tmp_path / "charts/aliquot")
    steps = yaml.safe_load((WORKFLOWS / "publish.yaml").read_text())["jobs"]["publish"]["steps"]
    (script,) = (step["run"] for step in steps if step.get("id") == "package")

    def run(tag):
        variables = {
            "PATH": f"{downloads.helm().parent}:{os.defpath}",
            "GITHUB_REPOSITORY": "Example/aliquot",
            "GITHUB_REF_NAME": tag,
            "GITHUB_OUTPUT": "outputs",
        }
        command = ["bash", "-eo", "pipefail", "-c", script]
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)

    return run


def test_the_published_chart_names_the_published_image(package, tmp_path):
    assert package(f"v{__version__}").returncode == 0
    outputs = dict(line.split("=") for line in (tmp_path / "outputs").read_text().split())
    assert outputs == {"image": "ghcr.io/example/aliquot", "version": __version__}
    (chart,) = tmp_path.glob("dist/aliquot-*.tgz")
    rendered = subprocess.check_output([downloads.helm(), "template", chart], text=True)
    workloads = (each for each in yaml.safe_load_all(rendered) if each)
    pods = (each["spec"]["template"] for each in workloads if "template" in each.get("spec", ()))
    images = {pod["spec"]["containers"][0]["image"] for pod in pods}
    assert images == {f"ghcr.io/example/aliquot:{__version__}"}


def test_a_tag_that_is_not_the_version_publishes_nothing(package, tmp_path):
    result = package("v99.0.0")
    assert result.returncode and "is not the version" in result.stdout
    assert not (tmp_path / "dist").exists()
