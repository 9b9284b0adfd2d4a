"""Keeps the agent off the driver while the GPU Operator replaces it, or changes MIG."""

from aliquot.agent.context import Context
from aliquot.agent.mps.folder import MpsFolder
from aliquot.model.mps import Wishes
from aliquot.model.operator import why_to_let_go
from aliquot.serving.lifetime import StartAfresh


def under_way(context: Context) -> str:
    """What is, if anything."""
    return why_to_let_go(context.node.labels) if context.node else ""


async def let_go_if_asked(context: Context) -> None:
    if reason := under_way(context):
        raise StartAfresh(reason)


async def sit_out(context: Context) -> None:
    """MPS daemons hold the driver too, so they are stopped once they are idle."""
    if not under_way(context):
        raise StartAfresh("the driver may be used again")
    if not any(pod.holds_gpus for pod in context.pods.values()):
        MpsFolder(context.settings.run_folder, context.settings.host_root).write(Wishes())
