"""Leased sandboxes: the protocol that back ends fill, and what a trial can do inside one."""

from .backend import Backend, Image, Lease, Spec, backends, open_backend
from .channel import guest_command
from .errors import Full, OutOfMemory, Refused, SandboxError, Unavailable
from .folder import Folder
from .network import Network
from .sandbox import Completed, Sandbox, lease
from .toolbox import Toolbox

__all__ = [
    "Backend",
    "Completed",
    "Folder",
    "Full",
    "Image",
    "Lease",
    "Network",
    "OutOfMemory",
    "Refused",
    "Sandbox",
    "SandboxError",
    "Spec",
    "Toolbox",
    "Unavailable",
    "backends",
    "guest_command",
    "lease",
    "open_backend",
]
