"""`inspect --offers`, as text and as Markdown."""

from aliquot.model.keys import MEMORY
from aliquot.queries.offers import Offers
from aliquot.tools.render.text import markdown_table, table

_COLUMNS = ["Model", "Resource", "Cards", "Slices per card", "MiB per slice", "Free"]
_NONE = "Nothing is on offer under NVIDIA's names."


def offers_text(report: Offers) -> list[str]:
    rows = _rows(report)
    return table([[column.upper() for column in _COLUMNS], *rows]) if rows else [_NONE]


def offers_markdown(report: Offers) -> list[str]:
    rows = _rows(report)
    closing = f"Ask under `resources.limits`, or for any other size with `{MEMORY}`."
    return [*markdown_table(_COLUMNS, rows), "", closing] if rows else [_NONE]


def _rows(report: Offers) -> list[list[object]]:
    return [
        [
            offer["model"] + " (simulated)" * report["simulated"],
            *(offer["resource"], offer["cards"], offer["slicesPerCard"], offer["sliceMiB"]),
            f"{offer['free']} of {offer['total']}",
        ]
        for offer in report["offers"]
    ]
