"""What a relay can do to a request, and rules that choose when."""

from __future__ import annotations

import enum
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field


@dataclass
class Request:
    """One line of a relay's log. It is complete by the time the client has the whole reply."""

    method: str
    key: str  # Without the bucket. Empty for LIST and DeleteObjects, which address the bucket.
    query: dict[str, str]
    headers: dict[str, str] = field(repr=False)  # Names are in lower case.
    start: float  # From `time.monotonic`, like `end`.
    end: float
    bytes_up: int = 0  # Body bytes from the client.
    bytes_down: int = 0  # Body bytes to the client.
    status: int | None = None  # None if the client was sent no reply.
    fault: Fault | Reply | None = None


class Fault(enum.Enum):
    SLOW_DOWN = "answer 503 without asking the server"
    RESET = "break the connection halfway through the request's body, or else the reply's"
    LOST_REPLY = "let the server act, then break the connection instead of replying"
    STRAGGLE = "hold the request for the relay's `straggle` seconds"


@dataclass(frozen=True)
class Reply:
    """An answer that the relay gives in the server's place."""

    status: int
    body: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)

    @staticmethod
    def error(status: int, code: str, message: str = "Injected by the relay") -> Reply:
        return Reply(status, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode())


# A relay calls its rule for one request at a time, so a rule needs no lock.
Rule = Callable[[Request], Fault | Reply | None]

FAILURES = (Fault.SLOW_DOWN, Fault.RESET, Fault.LOST_REPLY)


def at_random(rate: float, seed: int = 0, faults: Sequence[Fault] = FAILURES) -> Rule:
    """Hit a share of all requests. The seed fixes what happens to the nth request to arrive."""
    generator = random.Random(seed)
    return lambda request: generator.choice(faults) if generator.random() < rate else None


def in_turn(*outcomes: Fault | Reply | None, method: str | None = None, key_part: str = "") -> Rule:
    """Give each outcome to one matching request, in order, and pass on all others."""
    remaining = iter(outcomes)

    def rule(request: Request) -> Fault | Reply | None:
        matches = method in (None, request.method) and key_part in request.key
        return next(remaining, None) if matches else None

    return rule
