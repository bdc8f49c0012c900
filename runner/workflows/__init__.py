"""Workflows: what a worker does with its sessions. Each is an async function of a Workplace."""

from ..checks.check import Check
from ..grading.verdict import Verdict
from ..trials.conversation import Conversation
from .workplace import Workplace

__all__ = ["Check", "Conversation", "Verdict", "Workplace"]
