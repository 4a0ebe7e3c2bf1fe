import csv
import json
from functools import partial

import numpy as np
import pytest
from click.testing import CliRunner

import palmtop
from palmtop.backends import probes, roofline
from palmtop.backends.probes import AMOUNTS, DONE
from palmtop.backends.roofline import Bandwidth, HardwareLimits, MemoryLevel, ProbePlan
from palmtop.backends.settings import Settings
from palmtop.backends.signature import Signature
from palmtop.cli import main
from palmtop.errors import SettingsError, UnsupportedError
from palmtop.events import Batch
from palmtop.graph import interpret, ops
from palmtop.profiling.bench.cases import KINDS, parse_case, select_cases
from palmtop.profiling.bench.problems import PERIOD, RESULT, Problem
from palmtop.profiling.bench.running import run_bench
from palmtop.profiling.executors.executor import CompiledModel
from palmtop.profiling.executors.local import LocalExecutor
from palmtop.reports.bench import document
from palmtop.reports.document import plain
from palmtop.reports.kinds import render
from palmtop.reports.reading import read_report

GIGA = 1e9


class Phone:
    """Runs any graph in NumPy, and says that it took twice what its limits allow. Each turn, all slows by `cooling`."""

    machine = LocalExecutor().machine.model_copy(update={"device": "adb:phone"})

    def __init__(self, cooling=1.0, spoil=lambda y: y, refuses=(), has_limits=True, interrupt_at=None):
        self.cooling, self.spoil, self.refuses, self.has_limits = cooling, spoil, refuses, has_limits
        self.interrupt_at, self.slowness, self.runs = interrupt_at, 1.0, 0

    def limits(self, settings):
        if not self.has_limits:
            raise UnsupportedError("It cannot run a bare loop.")
        memory = MemoryLevel("memory", None, 1 << 20)
        return HardwareLimits({"fp32": 10 * GIGA}, (Bandwidth(*memory, GIGA, GIGA),), ProbePlan(Settings(), (memory,)))

    def compile(self, job, progress):
        graph = job.model()
        kind = graph.nodes[-1].op.kind
        if kind == self.interrupt_at:
            raise KeyboardInterrupt
        if (kind, job.settings.precision) in self.refuses:
            raise UnsupportedError(f"No {kind} here.")
        self.slowness *= self.cooling
        return CompiledModel(job, Signature.of(graph), {}, None, None, None, None, graph)

    def outputs(self, prepared, feeds):
        outputs = interpret(prepared.handle, feeds[0])
        return [outputs if DONE in outputs else {RESULT: self.spoil(outputs[RESULT])}]

    def measure(self, prepared, feeds, schedule):
        node = prepared.handle.nodes[-1]
        if isinstance(node.op, ops.Probe):
            rates = [10 * GIGA if isinstance(work, ops.Arithmetic) else GIGA for work in node.op.works]
            seconds = float((feeds[0][AMOUNTS] / rates).sum())
        else:
            self.runs += schedule.iterations
            moved = 4 * sum(x.size for x in (node, *node.inputs))
            seconds = 2 * max(node.op.cost(node) / (10 * GIGA), moved / GIGA)
        yield Batch([], [seconds * self.slowness] * schedule.iterations, 0, None, None)


def bench(executor, *names, runs=3, precision="fp32"):
    return run_bench(executor, Settings(precision=precision), select_cases(names), runs, lambda message: None)


def test_known_speeds_give_known_figures():
    phone = Phone()
    product, addition = (case.figures for case in bench(phone, "add:1000", "matmul:100", runs=7).cases)
    assert (product.bound, product.operations, addition.bound) == ("arithmetic", 2_000_000, "bandwidth")
    assert [product.latency_ms, product.gops, product.limit] == pytest.approx([0.4, 5, 10])
    assert [addition.bytes_moved, addition.gbps, addition.limit] == pytest.approx([12_000, 0.5, 1])
    assert len(product.latencies_ms) == 7 and phone.runs == 14


def test_a_device_that_slows_down_keeps_its_shares():
    cases = bench(Phone(cooling=1.5), "add:1000", "sub:1000", "mul:1000").cases
    assert cases[2].figures.latency_ms == pytest.approx(2.25 * cases[0].figures.latency_ms)
    assert [case.figures.share_of_limit for case in cases] == pytest.approx([0.5] * 3)


def one_wrong(y, value):
    y = y.copy()
    y.flat[-1] = value
    return y


@pytest.mark.parametrize(
    "spoil",
    [partial(one_wrong, value=50), partial(one_wrong, value=np.nan), lambda y: y * 1.01, lambda y: y[None]],
    ids=["one element", "NaN", "scale", "shape"],
)
def test_a_wrong_result_is_not_timed(spoil):
    record = bench(Phone(spoil=spoil), f"tanh:{2 * PERIOD + 5}", "sum:30x40,axis=0", "linear:8")
    assert [(case.outcome, case.figures) for case in record.cases] == [("wrong", None)] * 3
    assert "3 wrong" in plain(document(record).answer)
    assert json.loads(render(record))["cases"][0]["reason"]


def test_a_refused_case_is_an_outcome_and_only_weightless_ones_return_to_fp32():
    phone = Phone(refuses=[("Linear", "int8"), ("add", "int8"), ("tanh", "int8"), ("tanh", "fp32")])
    cases = bench(phone, "linear:8", "add:8", "tanh:8", precision="int8").cases
    assert [(x.outcome, x.precision) for x in cases] == [
        ("unsupported", "int8"),
        ("right", "fp32"),
        ("unsupported", "fp32"),
    ]
    assert cases[0].reason == "No Linear here."


def test_without_limits_there_are_times_and_no_shares():
    record = bench(Phone(has_limits=False), "add:1000")
    assert record.limits is None and "bare loop" in record.notes[0]
    assert (record.cases[0].figures.gbps, record.cases[0].figures.share_of_limit) == (pytest.approx(0.5), None)
    assert b"bare loop" in render(record, "html")


def test_ctrl_c_keeps_what_was_measured():
    with pytest.raises(palmtop.Interrupted) as stop:
        bench(Phone(interrupt_at="mul"), "add:8", "mul:8", "sub:8")
    record = stop.value.record
    assert record.interrupted and [case.name for case in record.cases] == ["add:8"]


def test_a_printed_name_selects_its_case():
    cases = select_cases([])
    assert {case.op for case in cases} == set(KINDS)
    assert select_cases(case.name for case in cases) == cases
    assert [case.op for case in select_cases(["tanh", "elementwise", "add"])] == ["add", "sub", "mul", "div", "tanh"]
    assert select_cases(["bandwidth"]) == []


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("matmull", "Did you mean matmul"),
        ("softmax:8", "no case called 'softmax'"),
        ("add:", "sizes above zero"),
        ("add:0x4", "sizes above zero"),
        ("matmul:4x4", "three sizes"),
        ("sum:4x4,axis=2", "no axis 2"),
        ("conv2d:8x8x8,stride=0", "no stride 0"),
        ("add:8,kernel=3", "cannot take 'kernel=3'"),
        ("matmul:100000x1x100000", "over 1 GB"),
    ],
)
def test_a_bad_case_is_refused_with_the_form_to_use(name, message):
    with pytest.raises(SettingsError, match=message):
        palmtop.bench(name)


@pytest.mark.parametrize("options", [{"iterations": 0}, {"precision": "auto"}, {"output": "/no/such/folder/x.json"}])
def test_impossible_options_are_refused_before_any_work(options):
    stages = []
    with pytest.raises(SettingsError):
        palmtop.bench("add:8", progress=stages.append, **options)
    assert not stages


def test_the_usual_convolutions_count_their_operations_and_bytes():
    stem = Problem(parse_case("conv2d:224x224x3,filters=64,kernel=7,stride=2"))
    assert stem.operations == 2 * 112 * 112 * 64 * 7 * 7 * 3
    assert stem.traffic("int8") == (4 * 224 * 224 * 3 + 64 * 7 * 7 * 3, 4 * 112 * 112 * 64)
    assert Problem(parse_case("depthwise:8x8x32")).operations == 2 * 8 * 8 * 32 * 9


@pytest.mark.slow
def test_the_command_runs_every_op_on_this_machine(tmp_path):
    sizes = {"MxKxN": "9x20x31", "HxWxC": "9x8x32", "SHAPE": "7x33"}
    names = [f"{op}:{sizes[kind.form]}" for op, kind in KINDS.items()]
    result = CliRunner().invoke(main, ["bench", *names, "--threads", "1", "-i", "1", "-o", str(tmp_path / "b.json")])
    assert result.exit_code == 0, result.output
    record = read_report(tmp_path / "b.json")
    assert [(case.name, case.outcome) for case in record.cases] == [(name, "right") for name in names]
    assert all(name in result.stdout for name in [*names, "L1", "memory"])
    assert all(case.figures.operations_done in (None, case.figures.operations) for case in record.cases)
    lines = list(csv.DictReader(render(record, "csv").decode("utf-8-sig").splitlines()))
    assert float(lines[0]["latency_ms"]) == pytest.approx(record.cases[0].figures.latency_ms, rel=1e-3)
    assert lines[-1]["name"] == "memory read and write"


@pytest.mark.slow
def test_a_board_is_held_to_its_own_limits(board, monkeypatch):
    monkeypatch.setattr(roofline, "cpu_levels", lambda caches, threads: (MemoryLevel("memory", None, 1 << 20),))
    monkeypatch.setattr(probes, "PRECISIONS", ("fp32",))
    record = palmtop.bench("linear:64", device=board.device, threads=1, iterations=2)
    (case,) = record.cases
    assert (record.measured_on.device, case.outcome, len(case.figures.latencies_ms)) == (board.device, "right", 2)
    assert case.figures.share_of_limit > 0 and list(record.limits.arithmetic_gops) == ["fp32"]
