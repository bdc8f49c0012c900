"""The gateway: a loopback HTTP proxy that takes a session's token and holds the real keys."""

import asyncio
import functools
import json
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

import aiohttp
from aiohttp import web

from ...scoring.tables import Row
from ..scripted.server import ScriptedServer
from .bounds import MAX_BYTES, Request
from .call import Call, refuse
from .endpoints import endpoint_at
from .failures import Failure
from .providers import Route
from .session import Allowance, Caps, Session
from .throttle import Throttle
from .upstream import Upstream
from .wire import merged

GRACE = 2.0
"""Seconds that calls in flight get to deliver their usage once their session is over."""
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=20, sock_read=900)


@dataclass
class _Live:
    session: Session
    upstream: Upstream
    params: Mapping[str, Any]
    calls: set[asyncio.Task[web.StreamResponse]] = field(default_factory=set)


class Gateway:
    port: int

    def __init__(
        self, credentials: Mapping[str, str], on_refusal: Callable[[str, float], None] = lambda *_: None
    ) -> None:
        """`credentials` holds each key under the name of its environment variable.

        `on_refusal` hears which credential was rate-limited, and for how long, so that other gateways slow down too.
        """
        self._on_refusal = on_refusal
        self._throttles: dict[str, Throttle] = {}
        self._credentials = credentials
        self._live: dict[str, _Live] = {}
        self._scripted: dict[str, ScriptedServer] = {}
        self._starting = asyncio.Lock()

    def throttle(self, credential: str) -> Throttle:
        if credential not in self._throttles:
            self._throttles[credential] = Throttle(functools.partial(self._on_refusal, credential))
        return self._throttles[credential]

    async def start(self) -> None:
        # Cookies would carry state from one session to another. Idle connections are dropped before
        # common servers drop them, because a request that dies on one cannot be shown to be free.
        self._client = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
            timeout=_TIMEOUT,
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        app = web.Application(client_max_size=MAX_BYTES)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.port = self._runner.addresses[0][1]

    async def close(self) -> None:
        await asyncio.gather(*map(self._end, list(self._live.values())))
        await self._runner.cleanup()
        await self._client.close()
        for server in self._scripted.values():
            await server.close()

    @asynccontextmanager
    async def session(
        self,
        route: Route,
        record: Callable[[Row], None],
        caps: Caps = Caps(),  # noqa: B008 (frozen)
        allowance: Allowance | None = None,
        mcp_servers: Sequence[str] = (),
        params: Mapping[str, Any] | None = None,
    ) -> AsyncIterator[Session]:
        """Leaving the block revokes the token and settles every call; `record` is not called after that.

        `mcp_servers` helps to read tool names. `params` is merged into requests for the route's own model.
        """
        url = route.base_url if route.script is None else await self._scripted_url(route.script)
        key = self._credentials.get(route.key_env, "").strip() if route.key_env else ""
        upstream = Upstream(self._client, url, key, route.auth == "subscription")
        live = _Live(Session(route, record, caps, allowance, mcp_servers), upstream, params or {})
        self._live[live.session.token] = live
        try:
            yield live.session
        finally:
            await self._end(live)

    async def _end(self, live: _Live) -> None:
        self._live.pop(live.session.token, None)
        live.session.closed = True
        try:
            if live.calls:
                await asyncio.wait(live.calls, timeout=GRACE)
        finally:
            for call in live.calls:
                call.cancel()
            if live.calls:
                await asyncio.wait(live.calls)

    async def _scripted_url(self, script: str) -> str:
        async with self._starting:
            if script not in self._scripted:
                server = ScriptedServer(script)
                await server.start()
                self._scripted[script] = server
        return self._scripted[script].url + "/v1"

    async def _handle(self, http: web.Request) -> web.StreamResponse:
        endpoint = endpoint_at(http.path)
        api = endpoint.api if endpoint else "anthropic" if "anthropic-version" in http.headers else "openai-chat"
        if http.headers.get("upgrade", "").lower() == "websocket":
            return refuse(api, 426, "WebSockets are not metered; use HTTP")
        shown = (http.headers.get(name, "") for name in ("x-api-key", "x-goog-api-key", "authorization"))
        live = next(filter(None, (self._live.get(each.rpartition(" ")[2]) for each in shown)), None)
        if http.method != "POST" or endpoint is None:
            if live and http.method == "POST":
                live.session.unanswered = f"the gateway does not meter {http.path[:100]}"
            return refuse(api, 404, "only inference endpoints pass the gateway")
        if endpoint.streams and http.query.get("alt") != "sse":
            return refuse(api, 400, "a stream is metered only with alt=sse")
        if live is None:
            return refuse(api, 401, "this token belongs to no open session")
        session = live.session
        if api not in session.route.apis:
            session.unanswered = f"{session.route.provider} is not served through the {api} API"
            return refuse(api, 404, f"{session.route.model} is not served through the {api} API")
        try:
            data = await http.read()
        except web.HTTPRequestEntityTooLarge:
            message = f"the prompt is too long: a request may have up to {MAX_BYTES // 2**20} MB"
            session.failed(session.route.name, Failure("context", message))
            return refuse(api, 413, message)
        except (ConnectionError, web.RequestPayloadError):
            return refuse(api, 400, "the request did not arrive whole")
        if session.closed:
            return refuse(api, 401, "this token belongs to no open session")
        request = Request.parse(data, endpoint.model)
        if request and live.params and endpoint.does == "generate" and request.model == session.route.name:
            data = json.dumps(merged(request.body, live.params)).encode()
            request = Request.parse(data, endpoint.model)
        if request is None:
            return refuse(api, 400, "the request must be a JSON object that names a model")
        throttle = self.throttle(session.route.credential)
        call = asyncio.create_task(Call(session, live.upstream, throttle, http, endpoint, request).run(data))
        live.calls.add(call)
        call.add_done_callback(live.calls.discard)
        return await call  # if the session cancels it, aiohttp drops the connection
