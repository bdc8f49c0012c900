"""Modal's two gRPC services, as far as the real client uses them for Quadrat.

Like the service, it skips USER in builds, puts an image's ENTRYPOINT before a sandbox's command, adds variables of
its own, pages its lists and enforces lifetimes and idle timeouts. It also refuses what Quadrat must never ask for.
"""

import asyncio
import base64
import contextlib
import hashlib
import io
import json
import socket
import tarfile
import time
import uuid

import aiodocker
from aiohttp import web
from grpclib import GRPCError, Status
from grpclib.config import Configuration
from grpclib.const import Cardinality, Handler
from grpclib.server import Server
from modal_proto import api_grpc, task_command_router_grpc
from modal_proto import api_pb2 as api

from .machines import AccountFull, StandIn, Throttled

TOKEN = "ak-dummy-0123456789", "as-dummy-0123456789"
CLAIMS = base64.urlsafe_b64encode(json.dumps({"exp": time.time() + 10**6}).encode()).decode()
JWT = f"e30.{CLAIMS}.unsigned"
MAX_REQUEST = 4 * 2**20  # gRPC's default
REASONS = {"killed": "user_terminated", "memory": "memory_limit"}
SUCCESS, FAILURE = api.GenericResult.GENERIC_STATUS_SUCCESS, api.GenericResult.GENERIC_STATUS_FAILURE


class Command:
    def __init__(self, process):
        self.process, self.output, self.written, self.code = process, (bytearray(), bytearray()), 0, None
        self.changed, self.writing = asyncio.Event(), asyncio.Lock()

    async def collect(self):
        async for stream, data in self.process.output():
            self.output[stream - 1].extend(data)
            self.changed.set()
        self.code = await self.process.exit_code()
        self.changed.set()

    async def until(self, condition):
        while self.code is None and not condition():
            self.changed.clear()
            await self.changed.wait()


class ModalStandIn(StandIn):
    name, credential = "modal", "MODAL_TOKEN_SECRET"

    def __init__(self):
        super().__init__()
        self.definitions, self.commands, self.timers = {}, {}, {}
        self.files, self.blobs, self.mounts, self.images, self.logs = {}, {}, {}, {}, {}
        self.has_app, self.salt, self.cut_at = False, uuid.uuid4().bytes, {}

    def reset(self):
        super().reset()
        self.refusal = None
        """What each creation is answered with."""
        self.stillborn = None
        """The reason for which each new sandbox has ended before its first command."""
        self.idle_scale = 1

    async def serve(self):
        app = web.Application(client_max_size=2**32)
        app.router.add_put("/{blob}", self.put_blob)
        self.web = web.AppRunner(app)
        await self.web.setup()
        await web.TCPSite(self.web, "127.0.0.1", 0).start()
        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.server = Server([self], config=Configuration(http2_stream_window_size=2**24))
        await self.server.start(sock=listener)
        login = {"MODAL_TOKEN_ID": TOKEN[0], "MODAL_TOKEN_SECRET": TOKEN[1]}
        return login | {"MODAL_SERVER_URL": self.url, "MODAL_CONFIG_PATH": "/nonexistent/modal.toml"}

    async def stop(self):
        self.server.close()
        await self.web.cleanup()

    def __mapping__(self):
        """Each method with a request's name answers it: it returns or yields the fields of its replies."""
        mapping = {}
        for base in (api_grpc.ModalClientBase, task_command_router_grpc.TaskCommandRouterBase):
            blank = type("Blank", (base,), dict.fromkeys(base.__abstractmethods__))()
            for path, known in blank.__mapping__().items():
                if hasattr(self, name := path.rpartition("/")[2]):
                    mapping[path] = Handler(self._handler(name, known, base is api_grpc.ModalClientBase), *known[1:])
        return mapping

    def _handler(self, name, known, needs_login):
        async def handle(stream):
            request = await stream.recv_message()
            await self.request(name)
            if needs_login and stream.metadata.get("x-modal-token-secret") != TOKEN[1]:
                raise GRPCError(Status.UNAUTHENTICATED, "Token validation failed")
            if known.cardinality == Cardinality.UNARY_UNARY:
                await stream.send_message(known.reply_type(**await getattr(self, name)(request) or {}))
                return
            async for fields in getattr(self, name)(request):
                await stream.send_message(known.reply_type(**fields))

        return handle

    async def AuthTokenGet(self, _):
        return {"token": JWT}

    async def AppGetOrCreate(self, request):
        self.has_app |= request.object_creation_type == api.OBJECT_CREATION_TYPE_CREATE_IF_MISSING
        if not self.has_app:
            raise GRPCError(Status.NOT_FOUND, "App not found")
        return {"app_id": "ap-1"}

    async def EnvironmentGetOrCreate(self, _):
        return {"environment_id": "en-1", "metadata": {"settings": {"image_builder_version": "2024.10"}}}

    # Images

    def _id(self, prefix, data):
        return f"{prefix}-{hashlib.sha256(self.salt + data).hexdigest()[:22]}"

    async def BlobCreate(self, _):
        blob = uuid.uuid4().hex
        return {"blob_ids": [blob], "upload_urls": {"items": [f"http://127.0.0.1:{self.web.addresses[0][1]}/{blob}"]}}

    async def put_blob(self, request):
        data = self.blobs[request.match_info["blob"]] = await request.read()
        return web.Response(headers={"ETag": hashlib.md5(data).hexdigest()})

    async def MountBatchedCheckExistence(self, request):
        return {"missing_sha256_hex_hashes": set(request.sha256_hex_hashes) - set(self.files)}

    async def MountPutFile(self, request):
        if request.WhichOneof("data_oneof"):
            self.files[request.sha256_hex] = self.blobs.pop(request.data_blob_id, request.data)
        return {"exists": request.sha256_hex in self.files}

    async def MountGetOrCreate(self, request):
        files = sorted((each.filename, each.mode, each.sha256_hex) for each in request.files)
        self.mounts[mount := self._id("mo", repr(files).encode())] = files
        return {"mount_id": mount, "handle_metadata": {"content_checksum_sha256_hex": mount}}

    async def ImageGetOrCreate(self, request):
        image = self._id("im", request.image.SerializeToString(deterministic=True))
        if image not in self.images:
            self.builds += 1
            self.images[image] = self.spawn(self._build(image, request.image))
        return {"image_id": image} | (self._outcome(image) if self.images[image].done() else {})

    async def ImageJoinStreaming(self, request):
        await asyncio.shield(self.images[request.image_id])
        yield self._outcome(request.image_id)

    async def ImageFromId(self, request):
        return {"image_id": request.image_id, "metadata": self._outcome(request.image_id)["metadata"]}

    async def ImageBuildChainGet(self, request):
        now = int(time.time())
        times = {"started_at": {"seconds": now - 60}, "finished_at": {"seconds": now}}
        return {"build_steps": [{"builder_app_id": "ap-1", "builder_task_id": request.image_id} | times]}

    async def AppFetchLogs(self, request):
        return {"batches": [{"items": [{"data": line} for line in self.logs[request.task_id][-request.limit :]]}]}

    def _outcome(self, image):
        if not (details := self.images[image].result()):
            return {"result": {"status": FAILURE}}
        config = details["Config"]
        metadata = {"workdir": config.get("WorkingDir") or "/", "entrypoint": config.get("Entrypoint")}
        return {"result": {"status": SUCCESS}, "metadata": metadata}

    async def _build(self, image, definition):
        """The engine's details of the image, or None if the build failed."""
        bases = {f"FROM {each.docker_tag}": self.images[each.image_id].result() for each in definition.base_images}
        lines = [f"FROM {bases[line]['Id']}" if line in bases else line for line in definition.dockerfile_commands]
        steps = "\n".join(line for line in lines if not line.startswith("USER ")).encode()
        files = [(name, mode, self.files[sha]) for name, mode, sha in self.mounts.get(definition.context_mount_id, ())]
        with tarfile.open(fileobj=(context := io.BytesIO()), mode="w") as tar:
            for name, mode, data in files:
                member = tarfile.TarInfo(name.lstrip("/"))
                member.size, member.mode = len(data), mode
                tar.addfile(member, io.BytesIO(data))
            for name, data in ((".steps", steps), (".dockerignore", b".steps\n.dockerignore")):
                (member := tarfile.TarInfo(name)).size = len(data)
                tar.addfile(member, io.BytesIO(data))
        context.seek(0)
        log, built = self.logs.setdefault(image, []), ""
        try:
            async for step in self.engine.images.build(
                fileobj=context, encoding="identity", path_dockerfile=".steps", forcerm=True, stream=True
            ):
                log.append(step.get("stream", ""))
                built = step.get("aux", {}).get("ID", built)
        except aiodocker.DockerError as error:
            return log.append(error.message)
        return await self.engine.images.inspect(built)

    # Sandboxes

    def _machine(self, identifier):
        if not (machine := self.machines.get(identifier[3:])):
            raise GRPCError(Status.NOT_FOUND, "Sandbox not found")
        return machine

    def _named(self, name):
        return [each for each in self.running if self.definitions.get(each.id, api.Sandbox()).name == name]

    def _idle(self, machine):
        """Start the idle timer again. It runs only while no command does."""
        if timer := self.timers.pop(machine.id, None):
            timer.cancel()
        is_busy = any(key[0] == machine.id and each.code is None for key, each in self.commands.items())
        if (seconds := self.definitions[machine.id].idle_timeout_secs * self.idle_scale) and not is_busy:
            self.timers[machine.id] = asyncio.get_running_loop().call_later(seconds, machine.kill, "idle_timeout")

    async def SandboxCreateV2(self, request):
        wanted, size = request.definition, request.definition.resources
        if self.refusal:
            raise self.refusal
        if wanted.open_ports.ports or (size.milli_cpu, size.memory_mb) != (size.milli_cpu_max, size.memory_mb_max):
            raise GRPCError(Status.INVALID_ARGUMENT, "an open port, or a request that is not the limit")
        if wanted.name and self._named(wanted.name):
            raise GRPCError(Status.ALREADY_EXISTS, "A Sandbox with this name is running")
        details = self.images[wanted.image_id].result()
        try:
            machine = await self.create(
                details["Id"],
                {tag.tag_name: tag.tag_value for tag in request.tags},
                lifetime=wanted.timeout_secs,
                cpus=size.milli_cpu_max / 500,  # a core is two vCPUs
                memory_mb=size.memory_mb_max,
                network=wanted.network_access.network_access_type != api.NetworkAccess.BLOCKED,
                command=[*(details["Config"].get("Entrypoint") or ()), *wanted.entrypoint_args],
            )
        except (Throttled, AccountFull) as error:
            raise GRPCError(Status.RESOURCE_EXHAUSTED, f"Sandbox limit reached: {error!r}") from None
        self.definitions[machine.id] = wanted
        self._idle(machine)
        if self.stillborn:
            await machine.kill(self.stillborn)
        if self.loses_answer():
            raise GRPCError(Status.DEADLINE_EXCEEDED, "Deadline exceeded")
        access = {"jwt": JWT, "url": self.url}
        return {"sandbox_id": f"sb-{machine.id}", "task_id": f"ta-{machine.id}", "command_router_access": access}

    async def SandboxGetByName(self, request):
        for machine in self._named(request.name):
            return {"sandbox": {"sandbox": {"id": f"sb-{machine.id}"}}}
        raise GRPCError(Status.NOT_FOUND, "Sandbox not found")

    async def SandboxGetFromName(self, _):
        raise GRPCError(Status.NOT_FOUND, "Sandbox not found")

    async def SandboxGetTaskIdV2(self, request):
        return {"task_id": f"ta-{self._machine(request.sandbox_id).id}"}

    async def SandboxGetCommandRouterAccess(self, _):
        return {"jwt": JWT, "url": self.url}

    async def SandboxListPage(self, request):
        """One to a page."""
        tags = {tag.tag_name: tag.tag_value for tag in request.tags}
        ids = sorted(each.id for each in self.running if tags.items() <= each.labels.items())
        page = [each for each in ids if each > request.page_token][:1]
        return {"sandboxes": [{"sandbox": {"id": f"sb-{each}"}} for each in page], "next_page_token": "".join(page)}

    async def SandboxTagsGetV2(self, request):
        labels = self._machine(request.sandbox_id).labels
        return {"tags": [{"tag_name": name, "tag_value": value} for name, value in labels.items()]}

    async def SandboxGetStatus(self, request):
        if not (reason := self._machine(request.sandbox_id).reason):
            return {"status": {"state": "STATE_READY", "is_running": True}}
        reason = f"TERMINATION_REASON_{REASONS.get(reason, reason).upper()}"
        return {"status": {"state": "STATE_TERMINATED", "termination_reason": reason}}

    async def SandboxSetOutboundPolicyV2(self, request):
        """Recorded, and not enforced."""
        self.definitions[self._machine(request.sandbox_id).id].outbound_policy.CopyFrom(request.outbound_policy)

    async def SandboxTerminateV2(self, request):
        self._machine(request.sandbox_id).kill()

    # Commands

    def _command(self, request):
        if self._machine(request.task_id).reason:
            raise GRPCError(Status.NOT_FOUND, "Task has already finished")
        return self.commands[request.task_id[3:], request.exec_id]

    async def TaskExecStart(self, request):
        if (machine := self._machine(request.task_id)).reason:
            raise GRPCError(Status.NOT_FOUND, "Task has already finished")
        env = {"MODAL_TASK_ID": request.task_id, "OMP_NUM_THREADS": "1"}
        command = Command(await machine.exec(request.command_args, env=env, cwd=request.workdir or None))
        self.commands[machine.id, request.exec_id] = command
        self._idle(machine)

        async def watch():
            await command.collect()
            self._idle(machine)
            await machine.ended.wait()
            del self.commands[machine.id, request.exec_id]

        self.spawn(watch())

    async def TaskExecStdinWrite(self, request):
        command = self._command(request)
        if len(request.data) > MAX_REQUEST:
            raise GRPCError(Status.RESOURCE_EXHAUSTED, "Message too large")
        async with command.writing:
            if request.offset == command.written:
                command.written += len(request.data)
                await asyncio.shield(command.process.write(request.data))
            elif request.offset + len(request.data) != command.written:  # not the last one again
                raise GRPCError(Status.FAILED_PRECONDITION, "Wrong offset")
        if self._is_cut(("write", request.exec_id)):
            raise self._cut()

    async def TaskExecStdioRead(self, request):
        command, offset = self._command(request), request.offset
        output = command.output[request.file_descriptor]
        while offset < len(output) or command.code is None:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(command.until(lambda at=offset: at < len(output)), self.cut_every)
            if self._is_cut(("read", request.exec_id)):
                self.cuts += 1
                raise self._cut()
            if data := bytes(output[offset : offset + 2**18]):
                offset += len(data)
                yield {"data": data}

    def _is_cut(self, key):
        if not self.cut_every or time.monotonic() < self.cut_at.setdefault(
            key, time.monotonic() + self.stream_seconds()
        ):
            return False
        return bool(self.cut_at.pop(key))

    def _cut(self):
        """In turn, a failure that the SDK retries and one that it hands on."""
        return GRPCError(Status.UNAVAILABLE if self.cuts % 2 else Status.ABORTED, "The stream was cut")

    async def TaskExecPoll(self, request):
        return {"code": self._command(request).code}

    async def TaskExecWait(self, request):
        await (command := self._command(request)).until(lambda: False)
        return {"code": command.code}
