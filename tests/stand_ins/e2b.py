"""E2B's API and the daemon in its sandboxes, for the real client, with the service's awkward ways."""

import asyncio
import base64
import contextlib
import io
import itertools
import json
import struct
import tarfile
import time
import uuid
from urllib.parse import parse_qsl, unquote

from aiohttp import web

from .machines import AccountFull, BuildFailed, Machine, StandIn, Throttled

KEY = "e2b_dummy0123456789abcdef"
NOW = "2027-01-01T00:00:00Z"
ENVELOPE = struct.Struct("!BI")
PAGE = 1
ARRIVED, MACHINE = web.RequestKey("arrived", float), web.RequestKey("machine", Machine)


class Problem(Exception):
    """A status, a message and, from the daemon, a Connect code."""


class Command:
    """Output goes to those who listen just then, and is otherwise lost."""

    def __init__(self, process, config):
        self.process, self.config, self.listeners = process, config, set()

    def tell(self, event):
        for listener in self.listeners:
            listener.put_nowait(event)


class E2BStandIn(StandIn):
    name, credential = "e2b", "E2B_API_KEY"

    def __init__(self):
        super().__init__()
        self.templates, self.uploads, self.by_key, self.requests, self.commands = {}, {}, {}, {}, {}
        self._pids = itertools.count(100)

    def reset(self):
        super().reset()
        self.is_blocked = False
        """The account has reached its spending limit."""
        self.lost_starts = 0
        """So many of the next commands start, but their stream drops before it says so."""
        self.oom_kills = 0
        """What a sandbox's kernel has counted."""

    async def serve(self):
        app = web.Application(middlewares=[self._front], client_max_size=2**30)
        app.add_routes(
            [
                web.post("/v2/sandboxes", self.create_sandbox),
                web.get("/v2/sandboxes", self.list_sandboxes),
                web.get("/sandboxes/{id}", self.sandbox_info),
                web.delete("/sandboxes/{id}", self.kill),
                web.post("/sandboxes/{id}/timeout", self.set_timeout),
                web.put("/sandboxes/{id}/network", self.update_network),
                web.post("/v3/templates", self.request_build),
                web.get("/templates/aliases/{name}", self.alias),
                web.post("/templates/tags", self.assign_tags),
                web.get("/templates/{name}/tags", self.tags),
                web.get("/templates/{name}/files/{hash}", self.upload_link),
                web.put("/uploads/{hash}", self.upload),
                web.post("/v2/templates/{name}/builds/{build}", self.start_build),
                web.get("/templates/{name}/builds/{build}/status", self.build_status),
                web.get("/health", self.health),
                web.post("/process.Process/Start", self.start_command),
                web.post("/process.Process/Connect", self.connect),
                web.post("/process.Process/List", self.list_commands),
                web.post("/process.Process/StreamInput", self.stream_input),
            ]
        )
        self._runner = web.AppRunner(app, shutdown_timeout=0.1, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return {"E2B_API_URL": self.url, "E2B_SANDBOX_URL": self.url, "E2B_API_KEY": KEY}

    async def stop(self):
        await self._runner.cleanup()

    @web.middleware
    async def _front(self, request, handler):
        request[ARRIVED] = time.monotonic()
        await self.request(getattr(request.match_info.handler, "__name__", "unknown"))
        try:
            if request.path.startswith(("/process.", "/health")):
                machine = request[MACHINE] = self.machines.get(request.headers["E2b-Sandbox-Id"])
                if not machine or machine.reason:
                    raise Problem(502, "The sandbox was not found")
                if request.headers.get("X-Access-Token") != f"token-{machine.id}":
                    raise Problem(401, "unauthorized access", "unauthenticated")
            elif not request.path.startswith("/uploads"):
                if request.headers.get("X-API-KEY") != KEY:
                    raise Problem(401, "Invalid API key")
                if self.is_blocked:
                    raise Problem(403, "team is blocked: billing limit reached")
            answer = await handler(request)
        except ConnectionError:  # the client gave up
            return web.Response(status=499)
        except Problem as problem:
            status, message, *code = problem.args
            return web.json_response({"code": code[0] if code else status, "message": message}, status=status)
        if isinstance(answer, web.StreamResponse):
            return answer
        status, body = answer
        return web.Response(status=status) if body is None else web.json_response(body, status=status)

    # Sandboxes

    async def create_sandbox(self, request):
        body, key = await request.json(), request.headers.get("Idempotency-Key", uuid.uuid4().hex)
        template = self._template(body["templateID"], built=True)
        if key not in self.by_key:
            try:
                self.by_key[key] = await self.create(
                    template["image"],
                    body.get("metadata", {}),
                    lifetime=body.get("timeout", 15),
                    cpus=template["cpuCount"],
                    memory_mb=template["memoryMB"],
                    network=body.get("allow_internet_access", True),
                )
            except Throttled:
                raise Problem(429, "Rate limit exceeded") from None
            except AccountFull:
                raise Problem(429, "you have reached the maximum number of concurrent E2B sandboxes") from None
        machine = self.by_key[key]
        self.requests[machine.id] = body
        if self.loses_answer():
            request.transport.abort()  # unlike a 504, the SDK does not try this again
        return 201, self._describe(machine) | {"envdAccessToken": f"token-{machine.id}"}

    def _describe(self, machine):
        fixed = {"clientID": "client", "envdVersion": "0.12.0", "state": "running", "diskSizeMB": 20480}
        times = {"startedAt": NOW, "endAt": NOW, "pausedRetentionSeconds": None, "expiresAt": None}
        own = {"sandboxID": machine.id, "templateID": "template", "metadata": machine.labels}
        return fixed | times | own | {"cpuCount": machine.cpus, "memoryMB": machine.memory_mb}

    async def list_sandboxes(self, request):
        wanted = {(unquote(key), unquote(value)) for key, value in parse_qsl(request.query.get("metadata", ""))}
        found = [each for each in self.running if wanted <= each.labels.items()]
        found = sorted((each for each in found if each.id > request.query.get("nextToken", "")), key=lambda m: m.id)
        more = {"x-next-token": found[PAGE - 1].id} if found[PAGE:] else {}
        return web.json_response([self._describe(each) for each in found[:PAGE]], headers=more)

    def _machine(self, request):
        machine = self.machines.get(request.match_info["id"])
        if not machine or machine.reason:
            raise Problem(404, "sandbox not found")
        return machine

    async def sandbox_info(self, request):
        return 200, self._describe(self._machine(request))

    async def kill(self, request):
        self._machine(request).kill()
        return 204, None

    async def set_timeout(self, request):
        self._machine(request).live_for((await request.json())["timeout"])
        return 204, None

    async def update_network(self, request):
        """Recorded, and not enforced."""
        self.requests[self._machine(request).id]["network"] = await request.json()
        return 204, None

    # Templates. A name exists from the first request on, whatever becomes of its build.

    def _template(self, name, built=False):
        template = self.templates.get(name.partition(":")[0])
        if not template or (built and not template["image"]):
            raise Problem(404, f"template '{name}' not found")
        return template

    async def request_build(self, request):
        body = {"cpuCount": 2, "memoryMB": 512} | await request.json()
        if body["cpuCount"] > 1 and body["cpuCount"] % 2:
            raise Problem(400, "CPU count must be 1 or an even number")
        ids = {"templateID": body["name"], "buildID": str(uuid.uuid4())}
        self.templates[body["name"]] = body | {"ids": ids, "image": None, "tags": [], "status": "waiting", "log": []}
        return 202, ids | {"public": False, "names": [body["name"]], "tags": ["default"], "aliases": []}

    async def alias(self, request):
        return 200, {"templateID": self._template(request.match_info["name"])["name"], "public": False}

    async def tags(self, request):
        template = self._template(request.match_info["name"])
        build = {"buildID": template["ids"]["buildID"], "createdAt": NOW}
        return 200, [build | {"tag": tag} for tag in ("default", *template["tags"])]

    async def assign_tags(self, request):
        body = await request.json()
        template = self._template(body["target"], built=True)
        template["tags"] += body["tags"]
        return 201, {"tags": body["tags"], "buildID": template["ids"]["buildID"]}

    async def upload_link(self, request):
        digest = request.match_info["hash"]
        return 201, {"present": digest in self.uploads, "url": f"{self.url}/uploads/{digest}"}

    async def upload(self, request):
        self.uploads[request.match_info["hash"]] = await request.read()
        return 200, None

    async def start_build(self, request):
        self.builds += 1
        self.spawn(self._build(self._template(request.match_info["name"]), await request.json()))
        return 202, None

    async def _build(self, template, body):
        base = body.get("fromImage") or self._template(body["fromTemplate"], built=True)["image"]
        lines, files, modes = [f"FROM {base}"], {}, {}
        for step in body["steps"]:
            kind, words = step["type"], step["args"]
            if kind == "RUN":
                lines.append(f"RUN {json.dumps(['/bin/bash', '-l', '-c', words[0]])}")
            elif kind == "ENV":
                lines += (f"ENV {key}={json.dumps(value)}" for key, value in zip(words[::2], words[1::2], strict=True))
            elif kind == "COPY":
                folder = step["filesHash"]
                with tarfile.open(fileobj=io.BytesIO(self.uploads[folder])) as archive:
                    for member in filter(tarfile.TarInfo.isfile, archive):
                        name = f"{folder}/{member.name}"
                        files[name], modes[name] = archive.extractfile(member).read(), member.mode
                owner = f"--chown={words[2]}" if words[2] else ""
                lines.append(f"COPY {owner} {json.dumps([f'{folder}/{words[0]}', words[1]])}")
            else:
                lines.append(f"{kind} {words[0]}")
        try:
            template.update(image=await self.build(lines, files, modes), status="ready")
        except BuildFailed as failure:
            template.update(status="error", log=str(failure).splitlines())

    async def build_status(self, request):
        template = self._template(request.match_info["name"])
        lines = template["log"][int(request.query.get("logsOffset", 0)) :][:100]
        entries = [{"timestamp": NOW, "level": "info", "message": line} for line in lines]
        reason = {"reason": {"message": "a step failed"}} if template["status"] == "error" else {}
        return 200, template["ids"] | reason | {"status": template["status"], "logs": [], "logEntries": entries}

    # The daemon

    async def health(self, request):
        return 204, None

    async def start_command(self, request):
        machine, config = request[MACHINE], (await _message(request))["process"]
        user = base64.b64decode(request.headers.get("Authorization", "Basic dXNlcjo=")[6:]).decode().rstrip(":")
        # A real sandbox has a kernel of its own, and its commands get nothing of the image's ENV.
        words = [word.replace("cat /proc/vmstat", f"echo oom_kill {self.oom_kills}") for word in config.get("args", [])]
        env = {"PATH": "/usr/local/bin:/usr/bin:/bin", "E2B_SANDBOX": "true"} | config.get("envs", {})
        deadline = int(request.headers.get("Connect-Timeout-Ms", 0)) / 1000
        argv = ["env", "-i", *map("=".join, env.items()), *(["timeout", "-sKILL", str(deadline)] * bool(deadline))]
        try:
            process = await machine.exec([*argv, config["cmd"], *words], user, cwd=config.get("cwd"))
        except Exception as error:
            raise Problem(502, "The sandbox was not found") from error
        pid = next(self._pids)
        command = self.commands[machine.id, pid] = Command(process, config)
        command.listeners.add(events := asyncio.Queue())
        self.spawn(self._pump(machine, pid, command))
        if self.lost_starts:
            self.lost_starts -= 1
            request.transport.abort()
        return await self._events(request, pid, command, events)

    async def _pump(self, machine, pid, command):
        async for stream, data in command.process.output():
            command.tell({"data": {"stdout" if stream == 1 else "stderr": base64.b64encode(data).decode()}})
        code = await command.process.exit_code()
        del self.commands[machine.id, pid]
        command.tell(None if machine.reason else {"end": {"exitCode": code, "exited": True}})

    def _command(self, request, selector):
        if command := self.commands.get((request[MACHINE].id, selector["process"]["pid"])):
            return command
        raise Problem(404, "process not found", "not_found")

    async def connect(self, request):
        command = self._command(request, selector := await _message(request))
        command.listeners.add(events := asyncio.Queue())
        return await self._events(request, selector["process"]["pid"], command, events)

    async def _events(self, request, pid, command, events):
        response = web.StreamResponse(headers={"Content-Type": "application/connect+json"})
        try:
            await response.prepare(request)
            async with asyncio.timeout(self.stream_seconds()):
                event = {"start": {"pid": pid}}
                while event:
                    await response.write(_envelope({"event": event}))
                    if "end" in event:
                        await response.write_eof(_envelope({}, flags=2))
                        return response
                    event = await events.get()
        except TimeoutError:
            self.cuts += 1
        except ConnectionError:
            pass
        finally:
            command.listeners.discard(events)
        if request.transport:
            request.transport.abort()
        return response

    async def list_commands(self, request):
        own = {pid: command for (machine, pid), command in self.commands.items() if machine == request[MACHINE].id}
        return 200, {"processes": [{"pid": pid, "config": command.config} for pid, command in own.items()]}

    async def stream_input(self, request):
        """Each message is late by `latency`, as a request is. A cut loses those that are under way."""
        command, pieces = self._command(request, (await _message(request))["start"]), asyncio.Queue(8)

        async def deliver():
            while True:
                arrived, data = await pieces.get()
                await asyncio.sleep(arrived + self.latency - time.monotonic())
                await command.process.write(data)

        delivering, arrived = self.spawn(deliver()), request[ARRIVED]
        try:
            async with asyncio.timeout(self.stream_seconds()):
                with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
                    while True:
                        if data := (await _message(request)).get("data"):
                            await pieces.put((arrived or time.monotonic(), base64.b64decode(data["input"]["stdin"])))
                            arrived = None
        except TimeoutError:
            if request.transport:
                request.transport.abort()
        finally:
            delivering.cancel()
        return web.Response(body=_envelope({}) + _envelope({}, flags=2), content_type="application/connect+json")


async def _message(request):
    _, length = ENVELOPE.unpack(await request.content.readexactly(ENVELOPE.size))
    return json.loads(await request.content.readexactly(length))


def _envelope(message, flags=0):
    data = json.dumps(message).encode()
    return ENVELOPE.pack(flags, len(data)) + data
