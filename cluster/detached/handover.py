"""The variables that a job takes over from its submitter. For those that are not given, it uses the head's own."""

import contextlib
import os
from collections.abc import Sequence

from ...runner.gateway.providers import KEY_VARIABLES
from ...runner.planning import Plan
from ...sandboxes import SandboxError, open_backend

S3_KEY = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"
S3_PLACE = "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_EC2_METADATA_DISABLED"


def variables_for(plan: Plan, out: str) -> dict[str, str]:
    """An empty value unsets the head's."""
    variables = _with_key(S3_KEY[0], [*S3_KEY, *S3_PLACE]) if out.startswith("s3://") else {}
    for route in (route for cell in plan.cells for route in cell.routes):
        if route.key_env:
            usual = KEY_VARIABLES.get(route.provider, "")
            url = "GOOGLE_GEMINI_BASE_URL" if route.provider == "google" else usual.replace("API_KEY", "BASE_URL")
            variables |= _with_key(route.key_env, [route.key_env, *filter(None, (usual, url))])
    for name in {cell.backend for cell in plan.cells}:
        with contextlib.suppress(SandboxError):
            variables |= {key: value for key, value in open_backend(name).variables().items() if value}
    return variables | {name: os.environ[name] for name in plan.matrix.launch.host_variables if name in os.environ}


def _with_key(key: str, names: Sequence[str]) -> dict[str, str]:
    """A key goes with its endpoint and session, so that it is never paired with those of the head."""
    return {name: os.environ.get(name, "") for name in names} if os.environ.get(key) else {}
