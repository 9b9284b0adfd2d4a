"""runner.py FILE:FUNCTION OVERFLOW_MIB

FUNCTION gives a list of numbers. FILE also has `total_bytes()`, `allocate(size)`, and
`is_out_of_memory(error)` for the framework's own error.
"""

import importlib
import json
import sys


def overflow(framework, size):
    try:
        framework.allocate(size)
    except Exception as error:
        return "out of memory" if framework.is_out_of_memory(error) else repr(error)[:300]
    return "no error"


def main():
    file, function = sys.argv[1].split(":")
    framework = importlib.import_module(file)
    results = [float(number) for number in getattr(framework, function)()]
    report = {"results": results, "total_mib": framework.total_bytes() >> 20}
    if size := int(sys.argv[2]) << 20:
        report["overflow"] = overflow(framework, size)
    print("\nreport:", json.dumps(report), flush=True)


if __name__ == "__main__":
    main()
