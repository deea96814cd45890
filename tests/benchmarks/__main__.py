import argparse
import platform
import tempfile
import time
from importlib import import_module
from pathlib import Path

import psutil

NAMES = (
    *("vertices", "accuracy", "networks", "calibration", "power", "checking", "borrowing", "gallery", "forgetting"),
    *("routine", "features", "contention", "updates", "peer", "scaling", "importing", "planning", "inputs"),
    *("window", "search", "gpu"),
    *("fields", "glm", "fitting", "forecast", "alarms", "grouping", "precision"),
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}; default: all")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the simulated data here, and reuse it")
    arguments = parser.parse_args()
    print(f"{platform.platform()}, {psutil.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB")
    if arguments.keep:
        arguments.keep.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.names or NAMES:
            started = time.monotonic()
            print(f"\n## {name}\n", flush=True)
            import_module(f"tests.benchmarks.{name}").main(arguments.keep or Path(scratch))
            print(f"({(time.monotonic() - started) / 60:.1f} min)", flush=True)
