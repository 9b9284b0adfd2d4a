"""The program of the pod that `--node` starts. Its argument is the settings, as JSON."""

import json
import sys

from aliquot.probes.bench.measure import measure
from aliquot.probes.bench.settings import Settings
from aliquot.probes.pod_log import WITHOUT_DRIVER, report_to_log

if __name__ == "__main__":
    settings = Settings(**json.loads(sys.argv[1]))
    report_to_log(lambda tell: measure(settings, tell, WITHOUT_DRIVER))
