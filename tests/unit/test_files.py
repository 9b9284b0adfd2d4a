"""Users' files, as people save them."""

import codecs
import json
import sys
import tracemalloc

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from aliquot.kube.kubeconfig import ClusterChoice, open_connection
from aliquot.model.errors import BadInputError
from aliquot.tools.files import composer
from aliquot.tools.files.cluster_file import read_cluster, read_config
from aliquot.tools.files.documents import parse_documents
from aliquot.tools.plan.manifests import read_manifests
from tests.support.builders import pod
from tests.support.commands import EXAMPLES

CLEAN = (EXAMPLES / "native.yaml").read_text()
NODE = "nodes:\n  - name: a\n    gpus:\n      - model: T4\n        memoryMiB: 15360\n"


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "f.yaml").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return str(tmp_path / "f.yaml")

    return save


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        codecs.BOM_UTF8 + CLEAN.encode(),
        *(CLEAN.encode(encoding) for encoding in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        f"---\n# nothing\n---\n\ufeff{CLEAN}---\n",
        CLEAN.replace("spec:", "status:\nspec:"),
        json.dumps(parse_documents(CLEAN, "")[0].value, indent="\t"),
    ],
    ids=range(10),
)
def test_the_way_a_file_is_saved_changes_nothing(saved, content):
    (manifest,) = read_manifests([saved(content)])
    assert manifest.document.value == parse_documents(CLEAN, "")[0].value


def test_lists_are_opened_and_json_escapes_are_kept(saved):
    bare = {key: value for key, value in pod("😀\\ud83d").items() if key != "kind"}
    inner = {"apiVersion": "v1", "kind": "PodList", "items": [bare]}
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": [pod("a"), inner]})
    assert [m.name for m in read_manifests([saved(text)]) if m.kind] == ["a", "😀\\ud83d"]


MERGED = """\
small: &small {memory: 1Gi, &key cpu: 1, gone: 1}
large: &large
  memory: 8Gi
  gone:
main:
  <<: [*large, *small]
  own: [*key, 010, 1:00, on, "on", 2001-01-01]
  *key : 2
"""


def test_aliases_and_merges_give_their_values_and_the_lines_that_those_stand_on():
    (document,) = parse_documents(MERGED, "")
    own = ["cpu", 8, 60, True, "on", "2001-01-01"]
    assert document.value["main"] == {"memory": "8Gi", "cpu": 2, "own": own}
    assert [document.line(("main", key)) for key in ("memory", "own", "cpu", "?")] == [3, 7, 8, 5]
    assert document.keys_without_value(("main",)) == ["gone"]


SCALARS = st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text("ab1.:-<~ \n")
VALUES = st.recursive(SCALARS, lambda v: st.lists(v) | st.dictionaries(st.text("ab1<"), v))


@given(VALUES, st.sampled_from([False, None]))
def test_whatever_yaml_writes_is_read_back(value, flow_style):
    twice = {"first": value, "alias": value}
    (document,) = parse_documents(yaml.safe_dump(twice, default_flow_style=flow_style), "")
    assert document.value == twice


def lines_run(job):
    count, earlier = 0, sys.gettrace()

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    sys.settrace(trace)
    try:
        job()
    finally:
        sys.settrace(earlier)
    return count


def test_reading_a_list_takes_steps_in_proportion_to_its_items(saved):
    def steps(count):
        items = [pod(f"p{number}") for number in range(count)]
        name = saved(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}, indent=1))
        return lines_run(lambda: [each.document.place() for each in read_manifests([name])])

    assert steps(1000) < 10.5 * steps(100)


def test_a_flat_list_takes_little_memory_for_each_value_and_has_a_limit(monkeypatch):
    text = f"a: [{'1,' * 20_000}]"
    tracemalloc.start()
    try:
        parse_documents(text, "")
        assert tracemalloc.get_traced_memory()[1] < 20_000 * 60
    finally:
        tracemalloc.stop()
    monkeypatch.setattr(composer, "MOST_VALUES", 1000)
    with pytest.raises(BadInputError, match="f:1: this file has over 1,000 values; split it"):
        parse_documents(text, "f")


def test_a_kubeconfig_that_nests_without_end_is_named(saved):
    with pytest.raises(BadInputError, match=r"f\.yaml: this kubeconfig is not valid YAML"):
        open_connection(ClusterChoice(saved("a: " + "[" * 200_000)), 1)


DRY_RUN = "NAME: chat\nLAST DEPLOYED: Thu\nHOOKS:\nMANIFEST:\n---\n"
BOMB = "a: &a [1, 1, 1, 1, 1, 1, 1, 1]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 8)}]\n"
    for old, new in zip("abcdefghi", "bcdefghij", strict=True)
)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("  name: notebook", "\tname: notebook"), ":5: .* not tabs"),
        (CLEAN.replace("  name: notebook", "\xa0\xa0name: notebook"), ":5: .* non-breaking"),
        (CLEAN.replace("notebook\n", "{{ .Release.Name }}-x\n", 1), ":5: .*helm template"),
        (CLEAN.replace("notebook", "caf\xe9").encode("cp1252"), ":5: .* save the file as UTF-8"),
        (CLEAN.replace("kernel", "\x07"), ":8: .* control character"),
        (CLEAN + CLEAN, ":14: apiVersion is given on line 2 too"),
        (CLEAN.replace("name: notebook", "name: 123"), ":5: metadata.name: .* put it in quotes"),
        (CLEAN.replace("kind: Pod", "kind: pod"), ":3: .* did you mean Pod"),
        (CLEAN.replace("kind: Pod", "kind: Deployment"), ":2: .* write apps/v1"),
        (CLEAN.replace("  name: notebook\n", ""), ":4: metadata.name: is missing"),
        (CLEAN.replace("kind: Pod", "kind: Deploymnet"), ":3: .* did you mean Deployment"),
        (CLEAN.replace("kind: Pod", "kind: \uff30od"), ":3: .* did you mean Pod"),
        (CLEAN.replace("name: notebook", "name:\xa0notebook"), ":5: .* non-breaking"),
        (f"```yaml\n{CLEAN}```\n", ":1: .* Markdown"),
        (f"$ kubectl get pod -o yaml\n{CLEAN}", ":1: this is a shell's command"),
        (f"cat <<EOF | kubectl apply -f -\n{CLEAN}EOF\n", ":1: this is a shell's command"),
        (CLEAN.replace("kind: Pod", "<<<<<<< HEAD\nkind: Pod"), ":3: this is a merge conflict"),
        (f"{DRY_RUN}{CLEAN}", ":1: .* Helm's report of an install"),
        (f"{DRY_RUN}{CLEAN}\nNOTES:\nRun this\n  a: b", ":2: Helm's report of an install"),
        ("# nothing yet\n", "f.yaml: empty"),
        ("just words", ":1: this is no Kubernetes object"),
        ("a: " + "9" * 5000, ":1: "),
        ("[" * 100_000, ":1: .*nest"),
        ("a: " + "[" * 200 + "]" * 200, "nested more than"),
        ("a: &a [*a]", "inside its own anchor"),
        (BOMB, "aliases expand"),
        ("a: &a " + "[" * 60 + "]" * 60 + "\nb: " + "[" * 60 + "*a", ":2: nested more than"),
        (CLEAN.replace("4Gi", "0x" + "f" * 5000), ":12: this number is too long"),
        (CLEAN.replace("kind: Pod", "kind: " + "od" * 3_000_000), ":3: kind: no kind has over"),
        (CLEAN.replace("kind: Pod", "kind: ' Pod '"), ":3: .* did you mean Pod"),
        (CLEAN.replace("kind: Pod", "kind: ''"), ":3: kind: must be text of length"),
        ("a: 1\nb: *c", ":2: .* undefined alias"),
        ("a: 1\n<<: 2", ":2: .* takes a mapping"),
        ("a: !!python/object:os.system {}", ":1: .* has no meaning"),
    ],
    ids=range(34),
)
def test_a_bad_manifest_is_named_with_its_line(saved, content, message):
    with pytest.raises(BadInputError, match=message):
        read_manifests([saved(content)])


def test_a_subfolder_with_manifests_is_not_passed_over_in_silence(tmp_path):
    for name in ("a.yaml", "b.yaml", "apps/web/c.yaml", "named/d.yaml", "docs/e.md", ".git/f.json"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(CLEAN)
    manifests = read_manifests([str(tmp_path), str(tmp_path / "named")])
    note = f"{tmp_path / 'apps'}: this subfolder is not planned; to plan it, name it too"
    assert [each.document.notes for each in manifests] == [(note,), (), ()]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("config:\n  placment: pack\n" + NODE, ":2: config.placment: .* did you mean placement"),
        ("config: {scope: labeled}\n" + NODE, ":1: config.scope: .* did you mean labelled"),
        (NODE + "        uuids: [a, b]\n", ":6: .* count is 1"),
        (NODE + "        mig: [3g20gb]\n", ":6: .* no MIG profile"),
        (NODE + "        mig: [4g.5gb, 4g.5gb]\n", ":6: .* take 8g"),
        (NODE + "    devicePluginConfig: gone.yaml\n", "gone.yaml: No such file"),
        (
            NODE + "    devicePluginConfig: |\n      version: v1\n      shareing: {}\n",
            ":8: shareing",
        ),
        (
            "placement: pack\n" + NODE,
            ":1: placement: unknown key; use one of config, kubernetes, nodes",
        ),
        (NODE.replace("15360", "15Gi"), r":5: nodes\[0\].gpus\[0\].memoryMiB: must be a whole"),
        (NODE.replace("15360", "-1"), ":5: .* >= 1"),
        (NODE.replace("- model", "  model"), ":3: .* must be a list"),
        (NODE + "        reservedMiB: 15360\n", ":6: .* leaves nothing"),
        (NODE + "        mig: [3g.20gb]\n", ":6: .* take 19968 MiB"),
        (NODE + "    labels: {gpu: true}\n", r":6: nodes\[0\].labels.gpu: .* quotes"),
        (NODE + "    cpu: many\n", ":6: .* not a Kubernetes quantity"),
        (NODE + "  - name: a\n", ":6: .* used twice"),
        ("", "is empty"),
        (CLEAN, "this is a manifest"),
    ],
    ids=range(18),
)
def test_a_bad_cluster_file_is_named_with_its_line(saved, content, message):
    with pytest.raises(BadInputError, match=message):
        read_cluster(saved(content))


def test_a_config_that_has_lost_its_values_is_not_taken_for_the_defaults(saved):
    assert read_config(saved("{}"), "own").scope == "all"
    for content, message in (("", "is empty"), ("placement: pack\nscope:\n", ":2: scope: has no")):
        with pytest.raises(BadInputError, match=message):
            read_config(saved(content), "own")
    with pytest.raises(BadInputError, match=r":2: config\.scope: has no value"):
        read_cluster(saved("config:\n  scope:\n" + NODE))
