"""What encryption adds to a first pack and a full restore."""

from benchmarks.figures import Metric
from benchmarks.rows.row import Row
from benchmarks.rows.whole_source import measure_first_pack, measure_restore
from benchmarks.targets import AtMostTimes, Level
from benchmarks.tools.vhs_command import VhsCommand


class VhsEncrypted(VhsCommand):
    name = "vhs-encrypted"

    def own_environment(self) -> dict[str, str]:
        return super().own_environment() | {"VHS_KEY_FILE": str(self.setting.folder / "key")}

    def create(self) -> None:
        self._vhs("init", "--encrypt")


AFFORDABLE = AtMostTimes(
    Level.MUST,
    1.15,
    (VhsEncrypted.name, Metric.SECONDS),
    (VhsCommand.name, Metric.SECONDS),
    "with encryption it takes at most {factor} times as long",
)

ROWS = (
    Row(
        "encrypted-pack",
        "First pack of the workspace, with and without encryption",
        lambda trial: measure_first_pack(trial, trial.session.inputs.workspace(), trial.session.more_runs),
        tools=(VhsCommand, VhsEncrypted),
        targets=(AFFORDABLE,),
    ),
    Row(
        "encrypted-restore",
        "Full restore of the workspace, with and without encryption",
        lambda trial: measure_restore(trial, trial.session.inputs.workspace()),
        tools=(VhsCommand, VhsEncrypted),
        targets=(AFFORDABLE,),
    ),
)
