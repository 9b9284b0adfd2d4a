"""Reads saved output of NVIDIA's tools. Each reader finds its own parts of a text."""

from msgspec import structs

from aliquot.model.errors import BadInputError
from aliquot.tools.links.readers import nvbandwidth, nvlink, p2p, smi_xml, topo
from aliquot.tools.links.readers.paste import Paste
from aliquot.tools.links.survey import Source, Survey

_READERS = {
    topo.KIND: topo.read,
    nvlink.KIND: nvlink.read,
    smi_xml.KIND: smi_xml.read,
    nvbandwidth.TEXT_KIND: nvbandwidth.read_text,
    nvbandwidth.JSON_KIND: nvbandwidth.read_json,
    p2p.KIND: p2p.read,
}
KINDS = tuple(_READERS)


def read_outputs(name: str, text: str) -> list[Survey]:
    """One survey for each output in the text."""
    paste = Paste(name, text)
    surveys = [
        structs.replace(survey, sources=(Source(name=name, kind=kind),))
        for kind, read in _READERS.items()
        for survey in read(paste)
    ]
    if not surveys:
        problem = "this is no output that links reads" if text.strip() else "it is empty"
        raise BadInputError(f"{name}: {problem}; give that of one of: {', '.join(KINDS)}")
    return surveys
