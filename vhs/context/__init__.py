"""What a library call runs in, from the widest to the narrowest: the host, a repository and the call."""

from vhs.context.call import Call
from vhs.context.host import Host
from vhs.context.repo import Repo

__all__ = ["Call", "Host", "Repo"]
