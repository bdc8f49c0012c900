"""Time Quadrat beside Harbor, Inspect AI and tar on one engine, and print a table of the targets."""

import argparse
from pathlib import Path

from . import agent_trials, commands, gold_trials, workspace
from .measure import output_of
from .rivals import Harbor, Inspect

PARTS = {
    "gold": gold_trials.many,
    "claude-code": agent_trials.claude_code,
    "builtin": agent_trials.builtin,
    "cold": gold_trials.one,
    "workspace": workspace.archive,
    "quick": commands.quick,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--harbor", type=Path, metavar="PREFIX", help="holds bin/harbor")
    parser.add_argument("--inspect", type=Path, metavar="PREFIX", help="holds bin/inspect")
    parser.add_argument("--plugins", type=Path, default=Path("/usr/libexec/docker/cli-plugins"), help="for the peers")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--scale", type=float, default=1, help="of every size")


def run(options: argparse.Namespace, scratch: Path) -> None:
    options.harbor = options.harbor and Harbor(options.harbor, options.plugins)
    options.inspect = options.inspect and Inspect(options.inspect, options.plugins)
    print(f"Docker Engine {output_of('docker', 'version', '--format', '{{.Server.Version}}')}\n")
    print("| Work | Quadrat | Beside | Result | Target | Met |\n| --- | --- | --- | --- | --- | --- |", flush=True)
    for name in options.only:
        (scratch / name).mkdir()
        for *texts, is_met in PARTS[name](options, scratch / name):
            print(f"| {' | '.join(texts)} | {({True: 'yes', False: 'no', None: ''})[is_met]} |", flush=True)
