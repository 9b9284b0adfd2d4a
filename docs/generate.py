"""Writes the reference pages that follow from the parsers, the chart's values and the collectors.

`make format` runs this, and a test fails if a page has fallen behind.
"""

import argparse
import inspect
import textwrap
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import msgspec
import yaml
from prometheus_client import Metric

from aliquot.agent.publish.metrics import CARD_LABELS, CONTAINER_LABELS, UsageCollector
from aliquot.agent.trust.metrics import ScrubCollector
from aliquot.cli.main import COMMANDS, command_parser
from aliquot.control.scheduler.metrics import PendingCollector
from aliquot.model.config import Config
from aliquot.model.inventory import Inventory
from aliquot.serving.status import Status

DOCS = Path(__file__).resolve().parent
VALUES = DOCS.parent / "charts/aliquot/values.yaml"
_NOTICE = "<!-- Written by docs/generate.py from {}. -->"


def generated_files() -> dict[Path, str]:
    pages = {"commands.md": _commands(), "values.md": _values(), "metrics.md": _metrics()}
    return {DOCS / "reference" / name: "\n\n".join(parts) + "\n" for name, parts in pages.items()}


def _commands() -> Iterator[str]:
    yield from (_NOTICE.format("the commands' help"), "# Commands")
    yield "[Output](output.md) describes their exit statuses and their JSON."
    yield _table(("Command", "Job"), ((f"[`{n}`](#aliquot-{n})", j) for n, j in COMMANDS.items()))
    for name, summary in COMMANDS.items():
        yield from _command(command_parser(name, f"aliquot {name}", summary), "##")
    summary = "show what is booked, in cGPU's layout"
    yield from _command(command_parser("cgpu", "kubectl inspect cgpu", summary), "##")


def _command(parser: argparse.ArgumentParser, level: str) -> Iterator[str]:
    example = textwrap.dedent(str(parser.epilog).removeprefix("example:\n"))
    yield from (f"{level} {parser.prog}", str(parser.description), f"```sh\n{example}\n```")
    _help, *actions = parser._actions
    if isinstance(actions[0], argparse._SubParsersAction):
        for each in actions[0].choices.values():
            yield from _command(each, level + "#")
    else:
        yield _table(("Argument", "Meaning"), map(_argument, actions))


def _argument(action: argparse.Action) -> tuple[str, str]:
    value = action.metavar or "|".join(map(str, action.choices or ())) or action.dest.upper()
    spelling = f"{', '.join(action.option_strings)} {'' if action.nargs == 0 else value}"
    return f"`{spelling.strip()}`", (action.help or "") % vars(action)


def _values() -> Iterator[str]:
    yield from (_NOTICE.format("values.yaml and model/config.py"), "# The chart's values")
    yield "[Install](../admin/install.md#change-a-setting) shows how to set them."
    text = VALUES.read_text()
    rows = _value_rows(yaml.compose(text), yaml.safe_load(text), text.splitlines())
    yield _table(("Value", "Default", "Meaning"), rows)
    yield "## config"
    yield _table(("Key", "Choices", "Default", "Meaning"), _config_rows())


def _value_rows(
    node: Any, defaults: dict[str, Any], lines: list[str], prefix: str = ""
) -> Iterator[tuple[str, ...]]:
    """A key with a comment is a row. A mapping without one is a group of further keys."""
    for key, child in node.value:
        path, default = prefix + key.value, defaults[key.value]
        if comment := _comment_above(lines, key.start_mark.line):
            yield f"`{path}`", _shown(default), comment
        elif default and isinstance(default, dict):
            yield from _value_rows(child, default, lines, f"{path}.")
        else:
            raise ValueError(f"{VALUES.name}: {path} needs a comment above it")


def _config_rows() -> Iterator[tuple[str, ...]]:
    lines = inspect.getsource(Config).splitlines()
    names = [line.strip().partition(":")[0] for line in lines]
    schema = msgspec.json.schema(Config)["$defs"]["Config"]["properties"]
    for field in msgspec.structs.fields(Config):
        of_field = schema[field.encode_name]
        choices = of_field.get("anyOf", [of_field])[0].get("enum", ())
        yield (
            f"`{field.encode_name}`",
            ", ".join(map(_shown, choices)),
            _shown(msgspec.json.decode(msgspec.json.encode(field.default))),
            _comment_above(lines, names.index(field.name)),
        )


def _comment_above(lines: list[str], index: int) -> str:
    comment = takewhile(lambda line: line.lstrip().startswith("#"), reversed(lines[:index]))
    return " ".join(line.strip("# ") for line in reversed(list(comment)))


def _shown(value: object) -> str:
    text = yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=1 << 20)
    return "" if value in ("", None) else f"`{text.strip()[1:-1]}`"


def _metrics() -> Iterator[str]:
    yield from (_NOTICE.format("the collectors"), "# Metrics")
    yield "[Monitoring](../admin/monitoring.md) shows how to scrape them."
    yield f"The *card* labels are {_names(CARD_LABELS)}."
    yield f"The *container* labels are those and {_names(CONTAINER_LABELS[len(CARD_LABELS) :])}."
    idle: Any = {"name": "", "gpus": [], "guard": "", "simulated": False}
    no_cards: Any = SimpleNamespace(
        settings=SimpleNamespace(node=""), hardware=SimpleNamespace(inventory=Inventory(gpus=()))
    )
    unread: Any = None  # Only the leader's collector looks at the waiting pods.
    servers = {
        "The agent": [
            *UsageCollector(lambda: idle).collect(),
            *ScrubCollector(no_cards, ()).collect(),
        ],
        "control": PendingCollector(unread, lambda: False).collect(),
        "Both": (m for m in Status("").registry.collect() if m.name.startswith("aliquot_")),
    }
    for server, families in servers.items():
        yield f"## {server}"
        yield _table(("Metric", "Type", "Labels", "Meaning"), sorted(map(_metric, families)))


def _metric(family: Metric) -> tuple[str, ...]:
    # Without a series, a family has no public record of its labels, and a histogram has none.
    labels = _names(getattr(family, "_labelnames", ["operation"]))
    labels = labels.replace(_names(CONTAINER_LABELS), "container")
    labels = labels.replace(_names(CARD_LABELS), "card")
    name = family.name + "_total" * (family.type == "counter")
    return f"`{name}`", family.type, labels, family.documentation


def _names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    escaped = ([cell.replace("|", r"\|") for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *escaped))


if __name__ == "__main__":
    for path, content in generated_files().items():
        path.write_text(content)
