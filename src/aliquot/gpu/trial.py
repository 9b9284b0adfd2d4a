"""A program that succeeds if the NVML under the driver root in its argument starts."""

import sys

from aliquot.gpu.nvml import session
from aliquot.model.errors import UnavailableError

if __name__ == "__main__":
    try:
        with session(sys.argv[1]):
            pass
    except UnavailableError as error:
        sys.exit(str(error))
