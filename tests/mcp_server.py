"""An MCP server with one tool: on stdin and stdout or, given a port, over streamable HTTP at /mcp and SSE at /sse."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOOL = {"name": "lookup", "description": "Finds the answer.", "inputSchema": {"type": "object", "properties": {}}}
KEY = None
STREAMS = []


def answer(request):
    version = request.get("params", {}).get("protocolVersion")
    results = {
        "initialize": {
            "protocolVersion": version,
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "x", "version": "1"},
        },
        "tools/list": {"tools": [TOOL]},
        "tools/call": {"content": [{"type": "text", "text": "the almanac says 42"}]},
    }
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": results.get(request["method"], {})})


class Handler(BaseHTTPRequestHandler):
    def begin(self, status, text=""):
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Mcp-Session-Id", "one")
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self):
        if self.path != "/sse":
            return self.begin(405)
        STREAMS.append(self.wfile)
        self.begin(200, f"event: endpoint\ndata: /{len(STREAMS) - 1}\n\n")
        return threading.Event().wait()

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        event = f"event: message\ndata: {answer(request)}\n\n" if "id" in request else ""
        if self.path != "/mcp":
            STREAMS[int(self.path[1:])].write(event.encode())
            return self.begin(202)
        has_session = request["method"] == "initialize" or self.headers["Mcp-Session-Id"] == "one"
        return (
            self.begin(200 if event else 202, event)
            if has_session and self.headers["X-Key"] == KEY
            else self.begin(400)
        )


if sys.argv[1:]:
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
for request in map(json.loads, sys.stdin):
    if "id" in request:
        print(answer(request), flush=True)
