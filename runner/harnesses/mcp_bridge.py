"""Runs in the sandbox, on Python 3.7 or later: it lets a client on stdin and stdout use an MCP server that has a URL.

Its arguments are the URL and the transport, `http` or `sse`. QUADRAT_MCP_HEADERS holds the headers, as JSON.
"""

from __future__ import annotations

import json
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import urljoin
from urllib.request import Request, urlopen


def events(lines: Iterable[bytes]) -> Iterator[tuple[str, str]]:
    name, data = "message", []
    for line in (each.decode().rstrip("\r\n") for each in lines):
        key, _, value = line.partition(":")
        if key == "event":
            name = value.strip()
        elif key == "data":
            data.append(value.strip())
        elif not line:
            if any(data):
                yield name, " ".join(data)
            name, data = "message", []


def relay(texts: Iterable[str], headers: dict[str, str], until: Any = None) -> None:
    """Pass messages on, up to the answer to a request."""
    for message in map(json.loads, texts):
        os.write(1, json.dumps(message).encode() + b"\n")
        if "protocolVersion" in (message.get("result") or ()):
            headers["MCP-Protocol-Version"] = message["result"]["protocolVersion"]
        if until is not None and message.get("id") == until and "method" not in message:
            return


def main(url: str, transport: str) -> None:
    headers = json.loads(os.environ["QUADRAT_MCP_HEADERS"])
    if transport == "sse":  # answers come on one long stream, which first says where to post
        stream = events(urlopen(Request(url, headers={**headers, "Accept": "text/event-stream"})))
        url = urljoin(url, next(data for name, data in stream if name == "endpoint"))
        threading.Thread(target=lambda: relay((data for _, data in stream), {}) or os._exit(1), daemon=True).start()
    headers.update({"Accept": "application/json, text/event-stream", "Content-Type": "application/json"})
    for line in sys.stdin.buffer:
        request = json.loads(line)
        try:
            try:
                reply = urlopen(Request(url, line, headers))
            except OSError as error:  # urllib follows no redirect of a POST, such as the one from /mcp to /mcp/
                if getattr(error, "code", 0) not in (307, 308):
                    raise
                url = urljoin(url, vars(error)["hdrs"]["Location"])
                reply = urlopen(Request(url, line, headers))
            with reply:
                if reply.headers["Mcp-Session-Id"]:
                    headers["Mcp-Session-Id"] = reply.headers["Mcp-Session-Id"]
                if transport != "sse" and "id" in request and "method" in request:
                    is_stream = reply.headers.get_content_type() == "text/event-stream"
                    relay((data for _, data in events(reply)) if is_stream else [reply.read()], headers, request["id"])
        except (OSError, ValueError) as error:
            failure = {
                "jsonrpc": "2.0",
                "id": request.get("id"),
                "error": {"code": -32000, "message": f"{url}: {error}"},
            }
            relay([json.dumps(failure)] * ("id" in request), headers)


if __name__ == "__main__":
    main(*sys.argv[1:])
