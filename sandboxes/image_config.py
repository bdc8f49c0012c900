"""What a Dockerfile says of USER, WORKDIR, ENV and ENTRYPOINT, for providers that do not report an image's settings."""

import contextlib
import json
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from .backend import DEFAULT_PATH, Image, Spec
from .tar import tarfile

VARIABLE = r"\$(\w+)|\$\{(\w+)(?:(:?[-+])((?:[^{}]|\{[^{}]*\})*))?\}"
WORD = r"""(?:\\.|\$\{[^}]*\}|"(?:\\.|[^"\\])*"|'[^']*'|\S)+"""
HEREDOC = r"""(?:^|\s)\d*<<-?(["']?)([A-Za-z_]\w*)\1"""


@dataclass(frozen=True)
class ImageConfig:
    user: str | None = None
    workdir: str | None = None
    env: Mapping[str, str] = field(default_factory=lambda: {"PATH": DEFAULT_PATH})
    entrypoint: tuple[str, ...] = ()

    def apply(self, image: Image) -> Image:
        return replace(image, user=self.user, workdir=self.workdir, env=self.env, entrypoint=self.entrypoint)


def dockerfile(spec: Spec) -> str:
    """From the snapshot once there is one, which is all that a cluster's node has. Empty for a named image."""
    if not spec.context:
        return ""
    name = posixpath.normpath(spec.build.get("dockerfile", "Dockerfile"))
    if name in spec.context.names and spec.context.tar.exists():
        with tarfile.open(spec.context.tar) as archive, contextlib.suppress(KeyError):  # a link out of the context
            if file := archive.extractfile(name):
                return file.read().decode("utf-8-sig", "replace")
    return path.read_text("utf-8-sig", "replace") if (path := spec.context.path / name).is_file() else ""


def instructions(text: str) -> Iterator[tuple[str, str]]:
    """Each instruction's keyword and the rest of it, with continued lines joined and here-documents attached."""
    lines, pending = iter(text.splitlines()), ""
    for line in lines:
        if line.strip()[:1] in ("", "#"):
            continue
        if line.rstrip().endswith("\\"):
            pending += line.rstrip()[:-1]
            continue
        (keyword, *rest), pending = (pending + line).split(None, 1), ""
        keyword, body = keyword.upper(), ["".join(rest).strip()]
        for _, end in re.findall(HEREDOC, body[0]) if keyword in ("RUN", "COPY", "ADD") else ():
            for inner in lines:
                body.append(inner)
                if inner.lstrip("\t") == end:
                    break
        yield keyword, "\n".join(body)


def expand(word: str, variables: Mapping[str, str], quoted: bool = False) -> str:
    """Put in variables and take out quotes, as Docker does."""

    def piece(match: re.Match[str]) -> str:
        text, (bare, braced, operator, other) = match[0], match.groups()
        if text[0] in "\\'":
            return text[1:2] if text[0] == "\\" else text[1:-1]
        if text[0] == '"':
            return expand(text[1:-1], variables, quoted=True)
        value = variables.get(bare or braced)
        if not operator:
            return value or ""
        is_set = bool(value) if operator[0] == ":" else value is not None
        return expand(other, variables, quoted) if is_set == (operator[-1] == "+") else value or ""

    literals = r'\\["$\\]' if quoted else r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\""""
    return re.sub(f"{literals}|{VARIABLE}", piece, word)


def assignments(keyword: str, rest: str, variables: Mapping[str, str]) -> dict[str, str | None]:
    """What an ENV or ARG sets. An ARG with no default gives None."""
    words = re.findall(WORD, rest)
    if keyword == "ENV" and words and "=" not in words[0]:
        return {words[0]: expand(rest.removeprefix(words[0]).strip(), variables)}
    pairs = (word.partition("=") for word in words)
    return {name: expand(value, variables) if equals else None for name, equals, value in pairs}


def argv(rest: str, shell: tuple[str, ...] = ("/bin/sh", "-c")) -> tuple[str, ...]:
    """The command of an instruction in either form: a JSON list, or a line for the shell."""
    try:
        words = json.loads(rest)
    except ValueError:
        words = None
    return tuple(map(str, words)) if isinstance(words, list) else (*shell, rest)


def image_config(text: str, base: ImageConfig | None = None) -> ImageConfig:
    """The settings of a Dockerfile's last stage. `base` is what is known of the image that it starts from."""
    base = config = base or ImageConfig()
    stages: dict[str, ImageConfig] = {}
    arguments: dict[str, str] = {}
    outer, stage = None, ""
    for keyword, rest in instructions(text):
        variables = {**arguments, **config.env}
        if keyword == "FROM":
            outer, arguments = arguments if outer is None else outer, {}
            words = [expand(word, outer).lower() for word in rest.split() if not word.startswith("--")] or [""]
            config, stage = stages.get(words[0], base), "".join(words[2:])
        elif keyword == "ARG":
            for name, value in assignments(keyword, rest, variables).items():
                arguments[name] = (outer or {}).get(name, "") if value is None else value
        elif keyword == "ENV":
            added = {name: value or "" for name, value in assignments(keyword, rest, variables).items()}
            config = replace(config, env={**config.env, **added})
        elif keyword == "USER":
            config = replace(config, user=expand(rest, variables))
        elif keyword == "WORKDIR":
            path = posixpath.join(config.workdir or "/", expand(rest, variables))
            config = replace(config, workdir=posixpath.normpath(path))
        elif keyword == "ENTRYPOINT":
            config = replace(config, entrypoint=argv(rest))
        if stage:
            stages[stage] = config
    return config
