"""Ray's job API over HTTP. Ray's own client is slow to import, and lets RAY_ADDRESS override its address."""

import contextlib
import http.client
import json
import os
import secrets
import socket
import time
import urllib.error
import urllib.request
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...scoring.errors import InputError

POLL_SECONDS = 0.3
ENDED = ("SUCCEEDED", "FAILED", "STOPPED")
RESULTS = "quadrat.results"
"""The key in a job's metadata."""


class Dashboard:
    def __init__(self, address: str) -> None:
        if "://" in address and not address.startswith(("http://", "https://")):
            raise InputError(f"{address}: give the dashboard's URL, such as http://HOST:8265, or the head's HOST:PORT")
        self.url = address.rstrip("/") if "://" in address else _ask_head(address)

    def submit(self, command: str, results: str | None = None, env: Mapping[str, str] | None = None) -> str:
        """Start a shell command on the head. Ray shows all of the arguments to whoever can reach it."""
        job = {"submission_id": f"quadrat-{secrets.token_hex(6)}", "entrypoint": command}
        extras = {"metadata": {RESULTS: results} if results else {}, "runtime_env": {"env_vars": env} if env else {}}
        return self._call("POST", "jobs/", json.dumps(job | extras).encode())["submission_id"]

    def output_of(self, command: str) -> str:
        """Run a short command on the head, and leave no job behind."""
        job = self.submit(command)
        while not self.has_ended(job):
            time.sleep(POLL_SECONDS)
        output = self.log(job)
        self._call("DELETE", f"jobs/{job}")
        return output

    def upload(self, name: str, data: bytes) -> None:
        self._call("PUT", f"packages/gcs/{name}", data)

    def has_ended(self, job: str) -> bool:
        return self._call("GET", f"jobs/{job}")["status"] in ENDED

    def message(self, job: str) -> str:
        return self._call("GET", f"jobs/{job}")["message"] or ""

    def log(self, job: str) -> str:
        return self._call("GET", f"jobs/{job}/logs")["logs"]

    def stop(self, job: str) -> None:
        self._call("POST", f"jobs/{job}/stop", b"")

    def job_for(self, results: str) -> str:
        """The job that writes to a results folder now, or else the latest that did."""
        jobs = [job for job in self._call("GET", "jobs/") if (job["metadata"] or {}).get(RESULTS) == results]
        if not jobs:
            raise InputError(f"the cluster at {self.url} has no job for {results}")
        return max(jobs, key=lambda job: (job["status"] not in ENDED, job["start_time"]))["submission_id"]

    def _call(self, method: str, path: str, data: bytes | None = None) -> Any:
        request = urllib.request.Request(f"{self.url}/api/{path}", data, method=method)
        if token := _token():
            request.add_unredirected_header("Authorization", f"Bearer {token}")
        try:
            with urllib.request.urlopen(request, timeout=120) as reply:
                return json.loads(reply.read() or "null")
        except urllib.error.HTTPError as error:
            detail = error.read().decode(errors="replace")[-500:]
            detail = "set RAY_AUTH_TOKEN to the cluster's token" if error.code in (401, 403) else detail
            raise InputError(f"the Ray dashboard at {self.url} answers {error.code}: {detail}") from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise InputError(f"no Ray dashboard answers at {self.url}: {getattr(error, 'reason', error)}") from None


def _token() -> str:
    """From where Ray looks for it."""
    if token := os.environ.get("RAY_AUTH_TOKEN"):
        return token.strip()
    with contextlib.suppress(OSError):
        return Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray/auth_token").read_text().strip()
    return ""


def _ask_head(address: str) -> str:
    from ray.dashboard.utils import ray_address_to_api_server_url
    from ray.exceptions import RayError

    host, _, port = address.rpartition(":")
    try:
        if address != "auto":  # Ray itself would keep trying for many minutes
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        url = ray_address_to_api_server_url(address)
    except (OSError, ValueError, RuntimeError, RayError) as error:
        raise InputError(f"cannot find the dashboard of the Ray cluster at {address}; give its URL: {error}") from None
    # A dashboard listens on the head's loopback unless told otherwise, so from elsewhere its own URL may mislead.
    return url if not host or _is_here(host) else f"http://{host}:{url.rpartition(':')[2]}"


def _is_here(host: str) -> bool:
    try:
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as unused:
            unused.bind((host.strip("[]"), 0))
    except OSError:
        return False
    return True
