"""Filling the template. Everything is inlined, and the page's policy forbids any request."""

import base64
import hashlib
from importlib import resources
from typing import Any

import jinja2

from ..wording import plural
from ..wording import usd as dollars


def usd(amount: float | None) -> str:
    return dollars(amount, "unknown")


def number(value: float | None) -> str:
    return "–" if value is None else f"{value:,.2f}"


def render(**content: Any) -> str:
    own = resources.files(__package__ or "")
    plotly = resources.files("plotly") / "package_data" / "plotly.min.js"
    scripts = {name: (own / f"{name}.js").read_text("utf-8") for name in ("tables", "detail", "charts")}
    scripts["plotly"] = plotly.read_text("utf-8")
    hashes = (base64.b64encode(hashlib.sha256(each.encode()).digest()).decode() for each in scripts.values())
    allowed = " ".join(f"'sha256-{each}'" for each in hashes)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"usd": usd, "number": number, "plural": plural}
    return environment.from_string((own / "page.html").read_text("utf-8")).render(
        policy=f"default-src 'none'; script-src {allowed}; style-src 'unsafe-inline'; img-src data:; base-uri 'none'",
        style=(own / "page.css").read_text("utf-8"),
        scripts=scripts,
        **content,
    )
