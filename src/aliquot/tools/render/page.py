"""HTML and SVG, from templates that load nothing from outside."""

from typing import TYPE_CHECKING

from aliquot.tools.render.text import printable

if TYPE_CHECKING:
    from jinja2 import Environment


def templates() -> "Environment":
    """Their names are paths below `tools`. Only a command that draws loads Jinja."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    return Environment(
        loader=PackageLoader("aliquot.tools", "."),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def render(template: str, **values: object) -> str:
    return templates().get_template(template).render(values)
