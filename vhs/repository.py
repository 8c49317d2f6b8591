"""The library's public face: one method a command."""

from vhs.facade.archiving import Archiving
from vhs.facade.browsing import Browsing
from vhs.facade.caching import Caching
from vhs.facade.comparing import Comparing
from vhs.facade.leasing import Leasing
from vhs.facade.mounting import Mounting
from vhs.facade.naming import Naming
from vhs.facade.restoring import Restoring
from vhs.facade.saving import Saving
from vhs.facade.upkeep import Upkeep


class Repository(
    Saving, Restoring, Mounting, Browsing, Archiving, Caching, Comparing, Naming, Leasing, Upkeep
):
    """A place that holds snapshots. Keep one open for as long as it is needed, and share it between threads.

    However many calls run at once, they share one pool of threads and one budget of memory. Long calls
    take `progress`, which is called on the calling thread, and `cancel`, an event that stops them with
    `CancelledError`.
    """
