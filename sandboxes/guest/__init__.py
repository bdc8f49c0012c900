"""The program inside every sandbox: it runs commands, moves files and forwards one port.

It is sent over the sandbox's stdin. On Docker and `local` it is process 1, which an agent cannot end.
It must run on Python 3.7 and start in milliseconds, so it imports only built-in and C modules.
"""

MODULES = "frames", "kernel", "files", "archives", "commands", "streams", "main"
"""Each imports only those before it."""
