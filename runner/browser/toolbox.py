"""The browser's toolbox, and putting the programs that drive it into a sandbox."""

import asyncio
import secrets
from pathlib import Path

from ...sandboxes.chromium import ChromiumToolbox
from ...sandboxes.sandbox import Sandbox
from ..matrices.settings import McpServer
from .screenshots import FOLDER

# Playwright's driver and its Python client are packaged apart, and must be of one version.
TOOLBOX = ChromiumToolbox(
    "browser", conda=("python=3.12", "playwright=1.58", "playwright-python=1.58", "fonts-conda-forge")
)


async def install(sandbox: Sandbox, program: str) -> list[str]:
    """The command that runs one of the programs in `guest/`."""
    folder = f"/runtime/browser-{secrets.token_hex(4)}"  # new, so that it holds nothing of the worker's
    sources = (Path(__file__).with_name("guest") / name for name in (program, "chromium.py"))
    await asyncio.gather(
        *(sandbox.write(f"{folder}/{source.name}", source.read_bytes()) for source in sources),
        sandbox.run(["mkdir", "-p", "-m", "777", FOLDER], user="0", cwd="/", timeout=60),
    )
    return [f"{TOOLBOX.mount}/bin/python3", "-EsBu", "-Xutf8", f"{folder}/{program}", FOLDER]


async def install_server(sandbox: Sandbox) -> McpServer:
    """Put the MCP server with the browser tools in a sandbox that has the toolbox, and say how to start it."""
    command, *args = await install(sandbox, "server.py")
    return McpServer(command=command, args=tuple(args))
