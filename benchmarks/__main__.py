"""Usage: scripts/test-bed python -m benchmarks NAME [OPTIONS]

A benchmark is a module with a docstring, `add_arguments(parser)` and `run(options, scratch)`.
"""

import argparse
import os
import platform
import tempfile
from pathlib import Path

from . import cloud, commands, gateway, peers, reduce, report, scale

BENCHMARKS = {
    "peers": peers,
    "commands": commands,
    "gateway": gateway,
    "scale": scale,
    "cloud": cloud,
    "reduce": reduce,
    "report": report,
}

parser = argparse.ArgumentParser(prog="python -m benchmarks")
commands = parser.add_subparsers(dest="name", required=True)
for name, module in BENCHMARKS.items():
    module.add_arguments(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
options = parser.parse_args()

print(f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, load {os.getloadavg()[0]:.1f}", flush=True)
with tempfile.TemporaryDirectory(prefix="quadrat-benchmark-") as scratch:
    BENCHMARKS[options.name].run(options, Path(scratch))
