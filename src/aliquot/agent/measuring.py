"""Corrects every container's charges from NVML, in a thread, since NVML's calls block."""

import logging
import threading
import time
from pathlib import Path

from aliquot.agent.containers import Containers
from aliquot.enforce.correction import Corrector
from aliquot.gpu.nvml import ProcessMeter
from aliquot.model.errors import UnavailableError

log = logging.getLogger(__name__)

PAUSE_SECONDS = 0.1


def start_measuring(containers: Containers, driver_root: Path) -> None:
    threading.Thread(target=_measure, args=[containers, driver_root], daemon=True).start()


def _measure(containers: Containers, driver_root: Path) -> None:
    meter = ProcessMeter(str(driver_root))
    corrector = Corrector(meter)
    said = ""
    while True:
        try:
            if not corrector.run_round(containers.slice_folders):
                meter.rest()
            said = ""
        except UnavailableError as error:
            if said != (said := str(error)):
                log.warning("%s; until it does, contexts are charged their estimates", error)
        time.sleep(PAUSE_SECONDS)
