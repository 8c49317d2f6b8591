"""The library's public face: one method a command."""

from vhs.api.archives import Archiving
from vhs.api.browse import Browsing
from vhs.api.cache import Caching
from vhs.api.compare import Comparing
from vhs.api.leases import Leasing
from vhs.api.mounts import Mounting
from vhs.api.names import Naming
from vhs.api.restore import Restoring
from vhs.api.save import Saving
from vhs.api.upkeep import Upkeep


class Repository(
    Saving, Restoring, Mounting, Browsing, Archiving, Caching, Comparing, Naming, Leasing, Upkeep
):
    """A place that holds snapshots. Keep one open for as long as it is needed, and share it between threads.

    However many calls run at once, they share one pool of threads and one budget of memory. Long calls
    take `progress`, which is called on the calling thread, and `cancel`, an event that stops them with
    `CancelledError`.
    """
