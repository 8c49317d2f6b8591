"""Targets, and the judgement of measured figures against them."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from benchmarks.figures import Figures, Metric


class Level(StrEnum):
    MUST = "must"
    GOAL = "goal"


class Outcome(StrEnum):
    MET = "met"
    MISSED = "missed"
    # A figure that the target depends on is absent, so it has not been shown.
    UNPROVEN = "unproven"


@dataclass(frozen=True)
class Verdict:
    level: Level
    target: str
    outcome: Outcome
    value: float | None = None
    unit: str = "x"
    against: str | None = None
    lacking: tuple[str, ...] = ()


FiguresByTool = Mapping[str, Figures]


@dataclass(frozen=True)
class Faster:
    """The tool is at least `factor` times as fast as the fastest of `peers`."""

    level: Level
    factor: float
    peers: tuple[str, ...]
    tool: str = "vhs"

    def judge(self, figures: FiguresByTool) -> Verdict:
        rival = self.peers[0] if len(self.peers) == 1 else f"the fastest of {', '.join(self.peers)}"
        text = f"{self.tool} at least {self.factor:g}x as fast as {rival}"
        seconds = {name: own[Metric.SECONDS] for name, own in figures.items() if Metric.SECONDS in own}
        lacking = tuple(name for name in (self.tool, *self.peers) if name not in seconds)
        present = [peer for peer in self.peers if peer in seconds]
        if self.tool in lacking or not present:
            return Verdict(self.level, text, Outcome.UNPROVEN, lacking=lacking)
        fastest = min(present, key=seconds.__getitem__)
        ratio = seconds[fastest] / seconds[self.tool]
        # An absent peer could only lower the ratio: a miss stands, but a pass does not.
        passed = Outcome.UNPROVEN if lacking else Outcome.MET
        outcome = passed if ratio >= self.factor else Outcome.MISSED
        return Verdict(self.level, text, outcome, ratio, against=fastest, lacking=lacking)


@dataclass(frozen=True)
class AtMostTimes:
    """One figure is at most `factor` times another, `plus` a third. Each is named by its tool and metric."""

    level: Level
    factor: float
    subject: tuple[str, Metric]
    reference: tuple[str, Metric]
    text: str
    plus: tuple[str, Metric] | None = None

    def judge(self, figures: FiguresByTool) -> Verdict:
        text = self.text.format(factor=f"{self.factor:g}")
        named = [self.subject, self.reference, *filter(None, [self.plus])]
        if lacking := sorted({tool for tool, metric in named if metric not in figures.get(tool, {})}):
            return Verdict(self.level, text, Outcome.UNPROVEN, lacking=tuple(lacking))
        value, reference, *allowed = (figures[tool][metric] for tool, metric in named)
        value -= sum(allowed)
        outcome = Outcome.MET if value <= self.factor * reference else Outcome.MISSED
        return Verdict(self.level, text, outcome, value / reference if reference else None)


@dataclass(frozen=True)
class AtMost:
    """A figure is at most `limit`, counted in units of `unit_size`."""

    level: Level
    limit: float
    subject: tuple[str, Metric]
    text: str
    unit: str = ""
    unit_size: float = 1

    def judge(self, figures: FiguresByTool) -> Verdict:
        text = self.text.format(limit=f"{self.limit:g}")
        tool, metric = self.subject
        if metric not in figures.get(tool, {}):
            return Verdict(self.level, text, Outcome.UNPROVEN, unit=self.unit, lacking=(tool,))
        value = figures[tool][metric] / self.unit_size
        outcome = Outcome.MET if value <= self.limit else Outcome.MISSED
        return Verdict(self.level, text, outcome, value, self.unit)


Target = Faster | AtMostTimes | AtMost

BOUNDED_MEMORY = AtMost(
    Level.MUST, 300, ("vhs", Metric.PEAK_MEMORY), "vhs peaks under {limit} MiB", "MiB", 1 << 20
)
