"""What one gateway takes on. docs/api.md lists these."""

MOST_CALLS = 128
MOST_TRANSFERS = 64  # Files on their way up or down, which go at their clients' pace.
MOST_CONNECTIONS = 2048
MAX_BODY = 4 << 20  # Of JSON.
MAX_LINE = 32 << 10  # The request's first line, or a header.
STALL_SECONDS = 20.0  # For a client to send or take any byte of a body.
IDLE_SECONDS = (
    120.0  # Longer than the usual clients keep a connection, so that they are the ones to close it.
)
