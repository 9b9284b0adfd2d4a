"""The program of the pod that `--node` starts. Its argument is the time-out."""

import sys

from aliquot.probes.links.measure import measure
from aliquot.probes.pod_log import WITHOUT_DRIVER, report_to_log

if __name__ == "__main__":
    report_to_log(lambda tell: measure(float(sys.argv[1]), tell, WITHOUT_DRIVER))
