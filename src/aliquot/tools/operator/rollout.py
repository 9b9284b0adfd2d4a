"""Follows the Operator's upgrade states, until a pool's nodes run one version."""

from aliquot.model.operator import UPGRADE_DONE, UPGRADE_FAILED, UPGRADE_REQUIRED, UPGRADE_STATE
from aliquot.tools.operator.change import Change, StalledError
from aliquot.tools.operator.edits import label
from aliquot.tools.operator.health import pending_on
from aliquot.tools.operator.nodes import Choice, Node, read_nodes
from aliquot.tools.operator.pools import Pool
from aliquot.tools.operator.survey import Survey, take_survey

# The Operator would wait for these for good, on a node whose old driver is already unloaded.
_NO_IMAGE = ("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")


class Rollout:
    def __init__(self, change: Change, pool: Pool, version: str) -> None:
        self._change = change
        self._pool = pool
        self._version = version
        self._retried: set[str] = set()

    async def forward(self) -> list[str]:
        """What is pending. Raises StalledError at the first node that fails."""
        survey, nodes = await self._look()
        for node in nodes:
            pod = survey.driver_pod_on(node)
            if node.labels.get(UPGRADE_STATE) == UPGRADE_FAILED:
                raise StalledError(f"{node.name} is in the state {UPGRADE_FAILED}")
            if pod and pod.driver_waits_for.get("reason") in _NO_IMAGE:
                raise StalledError(f"{node.name} cannot pull {pod.driver_image}")
        return self._pending(survey, nodes)

    async def back(self) -> list[str]:
        """The Operator never replaces the driver pod of a failed node until it is told to retry."""
        survey, nodes = await self._look()
        templates = (each.driver_image for each in survey.operands if each.pool == self._pool.name)
        if all(self._pool.is_image_of(self._version, image) for image in templates):
            for node in nodes:
                has_failed = node.labels.get(UPGRADE_STATE) == UPGRADE_FAILED
                if has_failed and not self._has_it(survey, node) and node.name not in self._retried:
                    await self._change.write([node.edit({label(UPGRADE_STATE): UPGRADE_REQUIRED})])
                    self._retried.add(node.name)
        return self._pending(survey, nodes)

    async def _look(self) -> tuple[Survey, list[Node]]:
        client = self._change.client
        nodes = [node for node in await read_nodes(client, Choice()) if self._pool.has(node)]
        return await take_survey(client), nodes

    def _has_it(self, survey: Survey, node: Node) -> bool:
        pod = survey.driver_pod_on(node)
        return pod is not None and self._pool.is_image_of(self._version, pod.driver_image)

    def _pending(self, survey: Survey, nodes: list[Node]) -> list[str]:
        """`upgrade-done` also stands there from the last upgrade, until the Operator has looked."""
        lines = []
        for node in nodes:
            if (state := node.labels.get(UPGRADE_STATE)) != UPGRADE_DONE:
                lines.append(f"{node.name}: {state or 'it has no upgrade state'}")
            elif not self._has_it(survey, node):
                lines.append(f"{node.name}: the Operator has yet to begin")
            else:
                lines += pending_on(survey, [node])
        return lines
