"""What passes between the host and the guest.

A frame is HEADER and a payload. Frames are numbered in each direction, and belong to a stream: one request, or
one forwarded connection. A stream's sender may run WINDOW bytes ahead of the receiver's acknowledgements.
"""

from _struct import Struct

HEADER = Struct("!BIII")  # kind, stream, sequence number, length
EXIT = Struct("!i?")  # exit code, timed out
OPEN, DATA, EOF, ACK, DONE, FAIL, ABORT, PING = range(8)
CHUNK = 256 * 1024
WINDOW = 4 * CHUNK
LEASE_SECONDS = 90  # the guest, and with it the sandbox, ends when its owner has been silent for this long
