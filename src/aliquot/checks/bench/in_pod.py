"""The program of the pod that `--node` starts. Its argument is the settings, as JSON."""

import json
import sys

from aliquot.checks.bench.measure import measure
from aliquot.checks.bench.settings import Settings
from aliquot.checks.pod_log import report_to_log

if __name__ == "__main__":
    report_to_log(lambda tell: measure(Settings(**json.loads(sys.argv[1])), tell))
