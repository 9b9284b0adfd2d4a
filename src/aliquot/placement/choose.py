"""Ranks the nodes on which a Request fits."""

from collections.abc import Iterable
from typing import NamedTuple

from aliquot.model.assignment import Assignment
from aliquot.model.config import Config
from aliquot.model.request import Request
from aliquot.placement.fit import fit
from aliquot.placement.ledger import NodeBooks
from aliquot.placement.policies import node_key


class Option(NamedTuple):
    node: str
    assignment: Assignment


def rank(request: Request, nodes: Iterable[NodeBooks], config: Config) -> list[Option]:
    """Best first. Ties go by name, so the order of `nodes` never matters."""
    fitting = [(node, found) for node in nodes if (found := fit(request, node, config))]
    fitting.sort(key=lambda pair: (node_key(config.placement, *pair), pair[0].name))
    return [Option(node.name, assignment) for node, assignment in fitting]
