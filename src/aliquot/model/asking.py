"""Where advice tells a container to write another size. A second form would be refused."""

from aliquot.model import claims, keys
from aliquot.model.request import Request

IN_A_NEW_TEMPLATE = "under capacity.requests, in a new template for its claim"


def how_to_ask(mib: int, request: Request | None, container: str) -> str:
    """It goes on from "ask for". Without a container's name, any of the pod's may be meant."""
    wanted = request.containers if request else ()
    forms = {each.form for each in wanted if container in (each.name, "")}
    if forms == {claims.FORM}:
        return f"{claims.MEMORY}: {mib}Mi {IN_A_NEW_TEMPLATE}"
    instead = ", in place of its present request" * bool(forms - {"native"})
    return f"{keys.MEMORY}: {mib}Mi under resources.limits{instead}"
