"""The same step on each of some nodes."""

from collections.abc import Callable

from aliquot.model.errors import UnavailableError
from aliquot.model.operator import is_replacing_driver
from aliquot.tools.operator.change import Change
from aliquot.tools.operator.edits import Fields
from aliquot.tools.operator.health import pending_on
from aliquot.tools.operator.nodes import Choice, Node, read_nodes
from aliquot.tools.operator.survey import take_survey


class Move:
    def __init__(self, change: Change, nodes: list[Node]) -> None:
        self._change = change
        self.nodes = nodes

    @classmethod
    async def begin(cls, change: Change, choice: Choice) -> "Move":
        nodes = await read_nodes(change.client, choice)
        for node in nodes:
            # The Operator's driver manager would put back the labels that it saw at its start.
            if is_replacing_driver(node.labels):
                raise UnavailableError(f"{node.name} is changing its driver; try again afterwards")
        return cls(change, nodes)

    async def read_again(self) -> list[Node]:
        choice = Choice(tuple(node.name for node in self.nodes))
        self.nodes = await read_nodes(self._change.client, choice)
        return self.nodes

    async def unready(self) -> list[str]:
        return pending_on(await take_survey(self._change.client), await self.read_again())

    async def write(self, fields: Callable[[Node], Fields]) -> None:
        await self._change.write(node.edit(fields(node)) for node in await self.read_again())

    async def wait(self, obstacle: Callable[[Node], str | None]) -> None:
        async def pending() -> list[str]:
            return [f"{n.name}: {why}" for n in await self.read_again() if (why := obstacle(n))]

        await self._change.wait(pending)
