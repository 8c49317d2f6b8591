"""The library's public face: one method a command."""

from vhs.api.archives import ArchiveMethods
from vhs.api.browse import BrowseMethods
from vhs.api.cache import CacheMethods
from vhs.api.compare import CompareMethods
from vhs.api.edit import EditMethods
from vhs.api.history import HistoryMethods
from vhs.api.host import HostMethods
from vhs.api.leases import LeaseMethods
from vhs.api.mounts import MountMethods
from vhs.api.names import NameMethods
from vhs.api.restore import RestoreMethods
from vhs.api.save import SaveMethods
from vhs.api.upkeep import UpkeepMethods


class Repository(
    SaveMethods,
    EditMethods,
    HistoryMethods,
    RestoreMethods,
    MountMethods,
    BrowseMethods,
    ArchiveMethods,
    CacheMethods,
    CompareMethods,
    NameMethods,
    LeaseMethods,
    UpkeepMethods,
    HostMethods,
):
    """A place that holds snapshots. Keep one open for as long as it is needed, and share it between threads.

    However many calls run at once, they share one pool of threads and one budget of memory. Long calls
    take `progress`, which is called on the calling thread, and `cancel`, an event that stops them with
    `CancelledError`.
    """
