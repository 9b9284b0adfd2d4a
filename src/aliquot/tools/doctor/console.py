"""Whether the console records the history, without which nobody is charged."""

from collections.abc import Iterator

from aliquot.kube.client import ApiError, Client, object_path
from aliquot.kube.metadata import is_ready
from aliquot.queries.history import ClusterHistory, Recording
from aliquot.tools.doctor.agents import why_not_ready
from aliquot.tools.doctor.facts import COMPONENT_LABEL, Facts
from aliquot.tools.doctor.verdicts import Verdict, command

_NAME = "aliquot-console"


async def read_console(client: Client, own_namespace: str) -> Recording | ApiError:
    """Without its Service, this raises the API server's 404."""
    await client.get(object_path("services", _NAME, own_namespace))
    try:
        return await ClusterHistory(client, own_namespace).recording()
    except ApiError as error:
        if error.status == 403:
            raise
        return error.__cause__ if isinstance(error.__cause__, ApiError) else error


def console(facts: Facts) -> Iterator[Verdict]:
    told, where = facts.console, ("-n", facts.own_namespace)
    log = "see its log" + command("kubectl", "logs", f"deployment/{_NAME}", *where)
    if told is None:
        yield Verdict("pass", "It is turned off, so no history of use is kept")
    elif isinstance(told, ApiError):
        pods = facts.component("console")
        if "own_pods" in facts.denied or any(map(is_ready, pods)):
            yield Verdict("warn", f"It does not say whether it records: {told}", log)
        else:
            why = why_not_ready(pods[0]) if pods else "It has no pod"
            look = "describe", "deployments,pods,pvc", *where, "-l", f"{COMPONENT_LABEL}=console"
            fix = "see why" + command("kubectl", *look)
            yield Verdict("fail", f"{why}, so no use is recorded", fix)
    elif told["isRecording"]:
        yield Verdict("pass", f"It has recorded use up to {told['until']}")
    elif told["until"]:
        yield Verdict("fail", f"It has recorded nothing since {told['until']}", log)
    else:
        yield Verdict("warn", "It has recorded nothing yet", log)
