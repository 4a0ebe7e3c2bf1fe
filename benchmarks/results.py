"""What was measured, and the comparisons that follow from it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from benchmarks.cache import StepError
from benchmarks.cases import AnyCase
from benchmarks.engine import TEXT, Setting, UnavailableError


@dataclass(frozen=True)
class Score:
    """Agreement with ONNX Runtime's fp32."""

    mean: float
    worst: float
    passes_gate: bool
    per_input: list[float]


@dataclass
class Timing:
    """One setting at one thread count. `rounds` holds the seconds of every run; `floor` is its time at the limit."""

    floor: float = 0
    rounds: list[list[float]] = field(default_factory=list)
    dropped: bool = False
    peak_bytes: int = 0

    @property
    def medians(self) -> list[float]:
        return [median(samples) for samples in self.rounds]

    @property
    def latency(self) -> float:
        return median(self.medians)

    @property
    def spread(self) -> float:
        """Half the range of the rounds' medians, as a share of the latency."""
        return (max(self.medians) - min(self.medians)) / 2 / self.latency

    @property
    def share_of_limit(self) -> float:
        return self.floor / self.latency


@dataclass
class Row:
    """One setting in one case. `timings` is by thread count, and `startups` were taken with the most threads."""

    setting: Setting
    source: str = ""
    score: Score | None = None
    timings: dict[int, Timing] = field(default_factory=dict)
    startups: list[float] = field(default_factory=list)
    first_compilation: float | None = None
    unavailable: str | None = None
    failure: str | None = None

    @property
    def runs(self) -> bool:
        return self.unavailable is None and self.failure is None

    @property
    def passes_gate(self) -> bool:
        return self.score is not None and self.score.passes_gate

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Record why this setting cannot go on, so that the others can."""
        try:
            yield
        except UnavailableError as error:
            self.unavailable = str(error)
        except StepError as error:
            self.failure = str(error)


@dataclass
class CaseResult:
    """`limits` are the operations per second of one core, by thread count and then by type.

    `other_load` is how many cores other programs kept busy during the rounds, by thread count.
    """

    case: AnyCase
    threads: list[int]
    rows: list[Row]
    limits: dict[int, Mapping[str, float]] = field(default_factory=dict)
    other_load: dict[int, float] = field(default_factory=dict)
    goals: Mapping[str, float] | None = None  # by contest, in place of those below


class Contest(NamedTuple):
    """Which peers compete, and which of palmtop's settings may answer them."""

    name: str
    admits_peer: Callable[[Row], bool]
    admits_palmtop: Callable[[Row], bool]


def is_own(row: Row) -> bool:
    """Only one of palmtop's routes competes: the better of two equal ones would gain from noise."""
    return not row.setting.is_peer and row.setting.conversion != "onnx"


def is_fp32(row: Row) -> bool:
    return row.setting.precision == "fp32" and row.passes_gate


# palmtop has to pass the gate even where the peers need not.
CONTESTS = (
    Contest("passes the gate", lambda row: row.passes_gate, lambda row: row.passes_gate),
    Contest("any accuracy", lambda row: True, lambda row: row.passes_gate),
    Contest("fp32", is_fp32, is_fp32),
)

# The speed-ups that palmtop aims for, by model and contest. Text encoders share theirs.
GOALS = {
    "google/vit-base-patch16-224": {"fp32": 1.0, "passes the gate": 1.6},
    "microsoft/resnet-50": {"fp32": 1.1, "passes the gate": 1.2},
    "timm/mobilenetv3_small_100.lamb_in1k": {"fp32": 1.4, "passes the gate": 1.4},
}
TEXT_GOALS = {"fp32": 1.0, "passes the gate": 2.0, "any accuracy": 1.15}
ONE_THREAD_TEXT_GOALS = TEXT_GOALS | {"passes the gate": 1.75}
# A goal that would take more than the first share of the arithmetic limit is met at the second.
OUT_OF_REACH, NEAR_LIMIT = 0.9, 0.85


@dataclass(frozen=True)
class Ratio:
    """How many times faster palmtop is: overall, in its worst and best round, and if it ran at the limit."""

    threads: int
    contest: str
    peer: str
    palmtop: str
    speedup: float
    lowest: float
    highest: float
    at_limit: float
    share_of_limit: float
    goal: float | None

    @property
    def meets_goal(self) -> bool:
        assert self.goal is not None
        is_out_of_reach = self.goal > OUT_OF_REACH * self.at_limit
        return self.speedup >= self.goal or (is_out_of_reach and self.share_of_limit >= NEAR_LIMIT)


def ratios(result: CaseResult) -> Iterator[Ratio]:
    for threads in result.threads:
        timed = [row for row in result.rows if row.runs and not row.timings[threads].dropped]
        text_goals = TEXT_GOALS if threads > 1 else ONE_THREAD_TEXT_GOALS
        goals = result.goals or (
            text_goals if result.case.model.kind == TEXT else GOALS.get(result.case.model.name, {})
        )
        timed.sort(key=lambda row: row.timings[threads].latency)
        for contest in CONTESTS:
            peer = next((row for row in timed if row.setting.is_peer and contest.admits_peer(row)), None)
            own = next((row for row in timed if is_own(row) and contest.admits_palmtop(row)), None)
            if peer and own:
                theirs, ours = peer.timings[threads], own.timings[threads]
                by_round = [a / b for a, b in zip(theirs.medians, ours.medians, strict=True)]
                yield Ratio(
                    threads,
                    contest.name,
                    peer.setting.name,
                    own.setting.name,
                    speedup=theirs.latency / ours.latency,
                    lowest=min(by_round),
                    highest=max(by_round),
                    at_limit=theirs.latency / ours.floor,
                    share_of_limit=ours.share_of_limit,
                    goal=goals.get(contest.name),
                )
