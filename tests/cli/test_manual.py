"""The README's commands run, and every example and link in the manual holds."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
import yaml

from aliquot.cli.main import COMMANDS, command_parser
from docs.generate import generated_files
from tests.support.builders import container, pod
from tests.support.commands import ALIQUOT, EXAMPLES, ROOT, aliquot
from tests.support.manual import PAGES, README, blocks, commands
from tests.support.picture import PICTURE, demo_picture

ON_PATH = {"PATH": f"{Path(ALIQUOT).parent}{os.pathsep}{os.environ['PATH']}"}
A30 = EXAMPLES / "clusters/a30.yaml"
# The cluster tests apply these pages' YAML.
ON_A_CLUSTER = ("monitoring.md", "jupyterhub.md", "service.md", "batch.md")
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.mark.parametrize("command", commands(README, "aliquot"))
def test_the_readmes_commands_run(command, tmp_path):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    result = aliquot(*shlex.split(command)[1:], cwd=tmp_path, env=ON_PATH)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_readme_installs_as_the_cluster_tests_do():
    tested = commands(ROOT / "docs/admin/install.md", "docker", "helm", "kubectl")
    shown = commands(README, "docker", "helm", "kubectl")
    assert shown and shown == tested[: len(shown)]


def test_the_picture_shows_the_demo():
    assert PICTURE.read_text() == demo_picture(), "run: python -m tests.support.picture"


@pytest.mark.parametrize("command", sorted({c for p in PAGES for c in commands(p, "aliquot")}))
def test_each_command_in_the_manual_is_understood(command):
    _, name, *arguments = shlex.split(command.partition(" | ")[0].replace("$", ""))
    assert command_parser(name, name, COMMANDS[name]).parse_command(arguments).run


@pytest.mark.parametrize(
    "text", [t for page in PAGES if page.name not in ON_A_CLUSTER for t in blocks(page, "yaml")]
)
def test_each_yaml_example_is_accepted(text, tmp_path):
    (example, *others), cluster = yaml.safe_load_all(text), yaml.safe_load(A30.read_text())
    manifests = [pod(memory="1Gi")]
    if "nodes" in example:
        cluster = example
        (tmp_path / "time-slicing.yaml").write_text("version: v1")
    elif "config" in example:
        cluster["config"] = example["config"]
    elif "sharing" in example:
        cluster["nodes"][0]["devicePluginConfig"] = example
    elif "resources" in example:
        manifests = [pod("a", container(extra=example))]
    elif "kind" in example:
        manifests += example, *others
    elif "metadata" in example:
        manifests[0]["metadata"] |= example["metadata"]
    else:
        manifests = [pod(memory="1Gi", spec=example["spec"])]
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(cluster))
    given = yaml.safe_dump_all(manifests)
    result = aliquot("plan", "-", "--cluster", tmp_path / "cluster.yaml", input=given)
    assert result.returncode != 2 and "refused" not in result.stdout, result.stdout + result.stderr


@every_page
def test_each_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        headings = re.findall("^#+ (.*)", file.read_text(), re.MULTILINE) if anchor else ()
        anchors = {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}
        assert not anchor or anchor in anchors, f"{target}#{anchor}"


def test_the_readme_lists_every_page():
    assert [p for p in PAGES if f"({p.relative_to(ROOT)})" not in README.read_text()] == [README]


def test_each_page_that_the_product_names_exists():
    files = [*ROOT.glob("src/**/*.py"), *ROOT.glob("charts/**/*.yaml")]
    named = {page for f in files for page in re.findall(r"docs/[a-z/-]+\.md", f.read_text())}
    assert named and [page for page in named if not (ROOT / page).exists()] == []


def test_the_architecture_names_each_package_and_only_files_that_exist():
    text, source = (ROOT / "docs/architecture.md").read_text(), ROOT / "src/aliquot"
    packages = [file.parent.name for file in source.glob("*/__init__.py")]
    assert [name for name in packages if f"`{name}`" not in text] == []
    files = re.findall(r"`([a-z][a-z_/]+\.(?:py|h))`", text)
    assert files and [f for f in files if not ((source / f).exists() or (ROOT / f).exists())] == []


def test_the_generated_pages_are_current():
    for path, content in generated_files().items():
        assert path.read_text() == content, f"{path.name} has fallen behind; run `make format`"
