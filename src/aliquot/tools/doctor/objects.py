"""Whether every pod, node and quota can be read, and the running config."""

from collections.abc import Iterator

from aliquot.kube.objects import skipped
from aliquot.tools.doctor.facts import Facts
from aliquot.tools.doctor.verdicts import Verdict


def objects(facts: Facts) -> Iterator[Verdict]:
    problems = skipped(facts.pods, facts.quotas, facts.nodes)
    problems += filter(None, (*(n.endpoint_problem for n in facts.nodes), facts.config_problem))
    for problem in problems:
        yield Verdict("warn", problem, "mend or delete each; the servers recover by themselves")
    if not problems:
        yield Verdict("pass", "Every GPU pod, GPU node and quota can be read")
