"""Where `links` gets its machines. A measurement also says whether they are simulated."""

from typing import TYPE_CHECKING

from aliquot.model.errors import BadInputError, UnavailableError
from aliquot.probes.interrupts import stopping_on_signals
from aliquot.probes.links.measure import measure
from aliquot.tools.files.text import display_name, read_text
from aliquot.tools.links.joining import machines_measured, machines_of
from aliquot.tools.links.readers import KINDS, read_outputs
from aliquot.tools.links.survey import Survey
from aliquot.tools.pods.settings import PodSettings
from aliquot.tools.render.output import tell

if TYPE_CHECKING:
    from aliquot.kube.client import Client

_WITHOUT_DRIVER = (
    "pass --node NAME or --from FILE, or try: aliquot sim --gpu A30 --gpu A30 -- aliquot links"
)


def read_machines(files: list[str]) -> list[Survey]:
    try:
        texts = {display_name(name): read_text(name) for name in dict.fromkeys(files)}
    except BadInputError as error:
        raise BadInputError(f"{error} (--from reads the output of {', '.join(KINDS)})") from error
    return machines_of(each for pair in texts.items() for each in read_outputs(*pair))


def measure_here(timeout: float) -> tuple[list[Survey], bool]:
    with stopping_on_signals():
        measured = measure(timeout, tell, _WITHOUT_DRIVER)
    return machines_measured(measured), measured["simulated"]


async def measure_node(
    client: "Client", node: str, pod: PodSettings, gpus: int | None
) -> tuple[list[Survey], bool]:
    """With no number of `gpus`, it takes them all."""
    from aliquot.tools.pods.pod import NoRoomError
    from aliquot.tools.pods.whole_card import report_of_whole_cards

    try:
        timeout = str(pod.start_seconds)
        measured = await report_of_whole_cards(client, node, pod, "links", timeout, gpus)
    except NoRoomError as error:
        raise UnavailableError(f"{error}, or ask for fewer cards with --gpus") from error
    return machines_measured(measured), measured["simulated"]
