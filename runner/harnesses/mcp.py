"""A client for an MCP server that runs in the sandbox and speaks on its stdin and stdout."""

import asyncio
import functools
import json
from pathlib import Path
from typing import Any, Self

from ...sandboxes.sandbox import Process
from ..gateway.wire import Json, as_object, as_objects, as_text, parse
from ..matrices.settings import McpServer
from .harness import Crash, Seat
from .tools import OUTPUT_BYTES, Output, Picture, Tool, ToolError

START_SECONDS = 120
PICTURE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
MAX_PICTURES, MAX_PICTURE_CHARACTERS = 4, 5_000_000


def _picture(part: Json) -> Picture | None:
    """A part of a result, if it is a picture that every model API takes."""
    data = as_text(part.get("data"))
    fits = part.get("type") == "image" and part.get("mimeType") in PICTURE_TYPES
    return Picture(part["mimeType"], data) if fits and 0 < len(data) <= MAX_PICTURE_CHARACTERS else None


def on_stdio(server: McpServer, python: str) -> McpServer:
    """A server with a URL, behind a bridge in the sandbox."""
    if not server.url:
        return server
    arguments = "-Ic", Path(__file__).with_name("mcp_bridge.py").read_text(), server.url, server.transport
    return McpServer(command=python, args=arguments, env={"QUADRAT_MCP_HEADERS": json.dumps(server.headers)})


class McpClient:
    def __init__(self, process: Process) -> None:
        self._process, self._requests = process, 0
        self.tools: list[Tool] = []

    @classmethod
    async def connect(cls, seat: Seat, name: str, server: McpServer) -> Self:
        """Start the server and list its tools. Raises Crash if it cannot load."""
        server = on_stdio(server, seat.sandbox.image.python)
        client = cls(seat.sandbox.spawn([server.command or "", *server.args], seat.user, seat.env | server.env))
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "quadrat", "version": "1"}}
        try:
            async with asyncio.timeout(START_SECONDS):
                features = as_object((await client._request("initialize", hello)).get("capabilities"))
                await client._send(method="notifications/initialized")
                page: Json | None = {} if "tools" in features else None
                while page is not None:
                    listed = await client._request("tools/list", page)
                    client.tools += (client._tool(name, tool) for tool in as_objects(listed.get("tools")))
                    page = {"cursor": listed["nextCursor"]} if listed.get("nextCursor") else None
        except (ToolError, TimeoutError) as error:
            raise Crash(f"the MCP server {name!r} does not start. {error}") from None
        return client

    def close(self) -> None:
        self._process.kill()

    def _tool(self, server: str, listed: Json) -> Tool:
        name = as_text(listed.get("name"))
        schema = as_object(listed.get("inputSchema")) or {"type": "object"}
        return Tool(
            f"mcp__{server}__{name}", as_text(listed.get("description")), schema, functools.partial(self._call, name)
        )

    async def _call(self, name: str, _: Seat, arguments: Any) -> Output:
        result = await self._request("tools/call", {"name": name, "arguments": arguments})
        lines, pictures = [], []
        for part in as_objects(result.get("content")):
            if len(pictures) < MAX_PICTURES and (picture := _picture(part)):
                pictures.append(picture)
            else:
                lines.append(as_text(part.get("text")) or f"[{part.get('type')}]")
        text = "\n".join(lines)
        if len(text) > OUTPUT_BYTES:
            text = f"{text[:OUTPUT_BYTES]}\n[... {len(text) - OUTPUT_BYTES} characters left out ...]"
        if result.get("isError"):
            raise ToolError(text or "The tool failed.")
        return Output(text or ("[no text]" if pictures else "[no output]"), tuple(pictures))

    async def _send(self, **message: Any) -> None:
        await self._process.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    async def _request(self, method: str, params: Json) -> Json:
        self._requests += 1
        await self._send(id=self._requests, method=method, params=params)
        while (line := await self._process.read_line()) is not None:
            message = parse(line) or {}
            if message.get("method") == "ping":
                await self._send(id=message.get("id"), result={})
            elif message.get("id") == self._requests and "method" not in message:
                if "error" in message:
                    raise ToolError(as_text(as_object(message["error"]).get("message")) or "The request failed.")
                return as_object(message.get("result"))
        done = await self._process.wait()
        raise ToolError(f"The server exited with {done.exit_code}: {done.last_line}")
