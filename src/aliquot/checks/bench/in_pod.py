"""The program of the pod that `--node` starts. Its argument is the settings, as JSON."""

import json
import sys

from aliquot.checks.bench.measure import measure
from aliquot.checks.bench.settings import Settings
from aliquot.checks.pod_log import report_to_log

_WITHOUT_DRIVER = "use an image with glibc, and --runtime-class if the node's GPU pods need one"

if __name__ == "__main__":
    settings = Settings(**json.loads(sys.argv[1]))
    report_to_log(lambda tell: measure(settings, tell, _WITHOUT_DRIVER))
