"""Building a task's image: with BuildKit if its Dockerfile needs that, and else with the builder every engine has."""

import asyncio
import base64
import json
import re
from collections import deque
from collections.abc import Iterator

import aiodocker
import aiohttp
from aiodocker.jsonstream import json_stream_stream

from .backend import Spec
from .errors import SandboxError
from .image_config import assignments, expand, instructions

BUILDKIT_ONLY = re.compile(
    r"^RUN --|^(COPY|ADD)( --\S+)* --(chmod|link|parents|exclude|checksum)|\$\{?(TARGET|BUILD)(PLATFORM|ARCH|OS)\b"
    r"|\n"  # a here-document
)


def _needs_buildkit(text: str) -> bool:
    return any(BUILDKIT_ONLY.search(f"{keyword} {rest}") for keyword, rest in instructions(text))


def bases_to_pull(spec: Spec, dockerfile: str) -> Iterator[str]:
    """BuildKit pulls only through a client's session, so the images that it needs must be there already."""
    if not _needs_buildkit(dockerfile):
        return
    yield from re.findall(r"\A#\s*syntax\s*=\s*(\S+)", dockerfile)
    stages, arguments = {"scratch"}, dict[str, str]()
    for keyword, rest in instructions(dockerfile):
        named = re.findall(r"(?:--|[,=])from=([^\s,]+)", rest.partition("\n")[0]) if keyword in ("RUN", "COPY") else []
        if keyword == "ARG":
            arguments |= {name: value for name, value in assignments(keyword, rest, arguments).items() if value}
        words = [word for word in rest.split() if not word.startswith("--")] if keyword == "FROM" else []
        names = (expand(word, arguments | spec.build.get("buildargs", {})) for word in (*named, *words[:1]))
        yield from (name for name in names if name.lower() not in stages and not name.isdigit())
        stages.update(word.lower() for word in words[2:])


async def build(engine: aiodocker.Docker, spec: Spec, dockerfile: str, tag: str) -> None:
    assert spec.context
    query = {"t": tag, "forcerm": "1", **spec.build, "buildargs": json.dumps(spec.build.get("buildargs", {}))}
    query |= {"version": "2"} if _needs_buildkit(dockerfile) else {}
    keys = {"params": query, "headers": {"content-type": "application/x-tar"}, "timeout": aiohttp.ClientTimeout()}
    log: deque[str] = deque(maxlen=40)
    try:
        with spec.context.tar.open("rb") as tar:
            # aiodocker's own `build` can name neither a stage nor a builder.
            async with asyncio.timeout(spec.build_timeout), engine._query("build", "POST", data=tar, **keys) as reply:
                async for step in json_stream_stream(reply):
                    log.extend(
                        _traced(step["aux"]) if step.get("id") == "moby.buildkit.trace" else [step.get("stream", "")]
                    )
    except (aiodocker.DockerError, TimeoutError) as error:
        reason = getattr(error, "message", f"it took more than {spec.build_timeout:g} seconds")
        path = spec.context.path / spec.build.get("dockerfile", "Dockerfile")
        raise SandboxError(f"cannot build {path}: {reason}\n{''.join(log)[-4000:]}") from None


def _traced(status: str) -> list[str]:
    """The output in one of BuildKit's StatusResponse messages: `msg` (4) of each of its `logs` (3)."""
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.unknown_fields import UnknownFieldSet

    def fields(message: bytes, number: int) -> list[bytes]:
        return [each.data for each in UnknownFieldSet(Empty.FromString(message)) if each.field_number == number]

    return [text.decode(errors="replace") for log in fields(base64.b64decode(status), 3) for text in fields(log, 4)]
