"""Whether every pod, node and quota can be read, and the running config."""

from collections.abc import Iterator

from aliquot.kube.objects import endpoint_problem, live_node, skipped
from aliquot.tools.doctor.facts import Facts
from aliquot.tools.doctor.verdicts import Verdict


def objects(facts: Facts) -> Iterator[Verdict]:
    nodes = [node.raw for node in facts.nodes]
    problems = skipped(facts.pods, facts.quotas, map(live_node, nodes))
    problems += filter(None, (*map(endpoint_problem, nodes), facts.config_problem))
    for problem in problems:
        yield Verdict("warn", problem, "mend or delete each; the servers recover by themselves")
    if not problems:
        yield Verdict("pass", "Every GPU pod, GPU node and quota can be read")
