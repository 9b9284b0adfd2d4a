"""The program of the pods that `--node` starts. Its argument is the pod's part."""

import sys
from dataclasses import asdict

from aliquot.gpu.nvml import read_driver
from aliquot.gpu.watchdog import ask_driver
from aliquot.model.errors import UnavailableError
from aliquot.probes.audit.survey import survey
from aliquot.probes.pod_log import WITHOUT_DRIVER, Tell, report_to_log

TENANT, BOLD_TENANT, STRANGER = "tenant", "bold-tenant", "stranger"


def _play(part: str, tell: Tell) -> object:
    if part != STRANGER:
        return asdict(survey(None, part == BOLD_TENANT, tell, WITHOUT_DRIVER))
    try:
        return len(ask_driver(read_driver).cards)
    except UnavailableError:
        return 0


if __name__ == "__main__":
    report_to_log(lambda tell: _play(sys.argv[1], tell))
