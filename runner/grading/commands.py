"""Checks that run where the work is: a shell command or a browser script."""

import asyncio
import posixpath
import re
import shlex
from collections.abc import Mapping

from ...sandboxes import Completed, Sandbox
from ...scoring.checks import REWARD
from .. import browser
from ..checks.check import Check, Script
from ..tasks.task import Task
from .junit import MAX_BYTES, read_junit
from .verdict import Verdict

DEFAULT_SECONDS = 600
READY_SECONDS = 120
# A server that the worker left on the port would answer in place of the one that the check starts.
FREE_PORT = """
import glob, os, sys, time, urllib.parse
port = ":%04X" % (urllib.parse.urlsplit(sys.argv[1]).port or 80)
rows = [line.split() for table in glob.glob("/proc/net/tcp*") for line in open(table)]
sockets = {"socket:[%s]" % row[9] for row in rows if row[1].endswith(port) and row[3] == "0A"}
for link in glob.glob("/proc/[0-9]*/fd/*") if sockets else ():
    try:
        if os.readlink(link) in sockets:
            os.kill(int(link.split("/")[2]), 9)
            time.sleep(0.1)
    except OSError:
        pass
"""
POLL = """
import sys, time, urllib.request as web
for _ in range(10):
    try:
        status = web.build_opener(web.ProxyHandler({})).open(sys.argv[1], timeout=5).status
    except Exception as error:
        status = getattr(error, "code", 500)
    if status < 500:
        sys.exit(print(sys.argv[1], "answers with", status))
    time.sleep(0.05)
sys.exit(1)
"""


async def upload_tests(task: Task, sandbox: Sandbox) -> None:
    if folders := [folder for folder in (task.tests, task.step_tests) if folder]:
        await asyncio.gather(sandbox.reset("/tests"), sandbox.put(folders[0], "/tests"))  # the guest keeps their order
    for folder in folders[1:]:
        await sandbox.put(folder, "/tests")


async def place_script(script: Script, task: Task, sandbox: Sandbox) -> str:
    """Its path in the sandbox."""
    if task.tests and script.path.is_relative_to(tests := task.tests.path):
        path = f"/tests/{script.path.relative_to(tests)}"
    else:
        await sandbox.reset("/runtime/check")
        path = f"/runtime/check/{script.path.name}"
        for name, text in script.modules.items():
            await sandbox.write(f"/runtime/check/{name}", text.encode())
    await sandbox.write(path, script.text.encode())
    return path


def seconds_for(check: Check, task: Task) -> float:
    return check.timeout or task.file.verifier.timeout_sec or (READY_SECONDS if check.ready else DEFAULT_SECONDS)


async def run_check(check: Check, task: Task, sandbox: Sandbox, url: str | None, env: Mapping[str, str]) -> Verdict:
    keys = {"user": task.file.verifier.user, "env": env, "timeout": seconds_for(check, task)}
    if script := check.browser:
        path = await place_script(script, task, sandbox)
        verdict = await browser.run_script(sandbox, path, script.function, url=url, **keys)
        in_range = all(0 <= value <= 1 for value in verdict.metrics.values())
        return verdict if in_range else Verdict.broken("the script returned a number outside 0 to 1", verdict.log)
    if report := check.junit and posixpath.join(sandbox.workdir, check.junit):
        await sandbox.run(["rm", "-f", report], user="0")
    if check.ready:
        await sandbox.run([sandbox.image.python, "-Ic", FREE_PORT, check.ready], user="0", timeout=30)
    done = await sandbox.run(_serve(check, sandbox) if check.ready else check.run or "", **keys)
    if done.timed_out:
        return timed_out(done)
    if check.severity == "forbidden" and done.exit_code > 1:  # "not seen" would pass the gate
        return Verdict.broken(f"exit {done.exit_code}, where 0 is seen and 1 is not: {done.last_line}", done.output)
    if report:
        return read_junit(await sandbox.read(report, MAX_BYTES + 1), done)
    if check.partial and not done.exit_code:
        number = re.match(r"(0?\.\d+|0\.?|1(\.0*)?)(\s|$)", done.last_line)
        unreadable = Verdict.broken(f"the last line is not a number from 0 to 1: {done.last_line!r}", done.output)
        return Verdict.of(float(number[1]), done.last_line, done.output) if number else unreadable
    return Verdict.of(float(not done.exit_code), f"exit {done.exit_code}: {done.last_line}".strip(": "), done.output)


def _serve(check: Check, sandbox: Sandbox) -> str:
    """A command that starts a server in the background, and ends when it answers or has failed."""
    poll = shlex.join([sandbox.image.python, "-Ic", POLL, check.ready or ""])
    return f"""
        bash -c {shlex.quote(check.run or "")} </dev/null & server=$!
        until {poll}; do kill -0 $server 2>/dev/null || wait $server || {poll} || exit 1; done"""


def timed_out(done: Completed) -> Verdict:
    return Verdict(f"timed out: {done.last_line}".strip(": "), {REWARD: 0}, "timed_out", done.output)
