"""HTML and SVG, from templates that load nothing else."""

from aliquot.tools.render.text import printable


def render(template: str, **values: object) -> str:
    """`template` is a path below `tools`. Only a command that draws loads Jinja."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("aliquot.tools", "."),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template(template).render(values)
