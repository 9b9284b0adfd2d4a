"""The examples in the manual's pages."""

import re

from tests.support.commands import ROOT

README = ROOT / "README.md"
PAGES = [
    README,
    ROOT / "CHANGELOG.md",
    ROOT / "CONTRIBUTING.md",
    *sorted(ROOT.glob("docs/**/*.md")),
]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page, *programs):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    return [line.partition("  #")[0].strip() for line in lines if line.split(" ")[0] in programs]
