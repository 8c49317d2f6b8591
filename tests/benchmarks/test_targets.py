"""Ratios and verdicts, above all that an absent figure never passes."""

import pytest

from benchmarks.figures import Figures, Metric, summarise
from benchmarks.targets import BOUNDED_MEMORY, AtMostTimes, Faster, Level, Outcome


def timed(**seconds: float) -> dict[str, Figures]:
    return {tool: {Metric.SECONDS: value} for tool, value in seconds.items()}


@pytest.mark.parametrize(
    ("figures", "outcome", "ratio"),
    [
        (timed(vhs=1, tar=2, borg=9), Outcome.MET, 2),
        (timed(vhs=1, tar=9, borg=1.5), Outcome.MISSED, 1.5),
        (timed(vhs=4, tar=2, borg=2), Outcome.MISSED, 0.5),
        (timed(vhs=1, tar=9), Outcome.UNPROVEN, 9),
        (timed(vhs=1, tar=1), Outcome.MISSED, 1),
        (timed(vhs=1, unrelated=9), Outcome.UNPROVEN, None),
        (timed(tar=2, borg=2), Outcome.UNPROVEN, None),
    ],
)
def test_speed_is_judged_against_the_fastest_peer(
    figures: dict[str, Figures], outcome: Outcome, ratio: float | None
) -> None:
    verdict = Faster(Level.MUST, 2, ("tar", "borg")).judge(figures)
    assert (verdict.outcome, verdict.value) == (outcome, ratio)


@pytest.mark.parametrize(
    ("stored", "outcome", "ratio"),
    [
        ({"vhs": 150, "tar": 100}, Outcome.MET, 1.5),
        ({"vhs": 151, "tar": 100}, Outcome.MISSED, 1.51),
        ({"vhs": 1, "tar": 0}, Outcome.MISSED, None),
        ({"vhs": 1}, Outcome.UNPROVEN, None),
    ],
)
def test_size_ratio(stored: dict[str, int], outcome: Outcome, ratio: float | None) -> None:
    target = AtMostTimes(Level.MUST, 1.5, ("vhs", Metric.STORED), ("tar", Metric.STORED), "{factor}")
    verdict = target.judge({tool: {Metric.STORED: size} for tool, size in stored.items()})
    assert (verdict.outcome, verdict.value) == (outcome, ratio)


def test_memory_limit() -> None:
    assert BOUNDED_MEMORY.judge({"vhs": {Metric.PEAK_MEMORY: 299 << 20}}).outcome is Outcome.MET
    assert BOUNDED_MEMORY.judge({"vhs": {Metric.PEAK_MEMORY: 301 << 20}}).outcome is Outcome.MISSED
    assert BOUNDED_MEMORY.judge(timed(vhs=1)).outcome is Outcome.UNPROVEN


def test_summary_is_the_median_time_and_the_worst_memory() -> None:
    runs: list[Figures] = [{Metric.SECONDS: value, Metric.PEAK_MEMORY: value} for value in (1, 90, 2)]
    assert summarise(runs) == {Metric.SECONDS: 2, Metric.PEAK_MEMORY: 90}


def test_p95_needs_enough_runs() -> None:
    runs: list[Figures] = [{Metric.SECONDS: value} for value in range(30, 0, -1)]
    assert summarise(runs) == {Metric.SECONDS: 15.5, Metric.P95_SECONDS: 29}
    assert Metric.P95_SECONDS not in summarise(runs[:19])
