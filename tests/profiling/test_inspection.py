import json
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from nnapi_stand_in import NPU, build_stand_in, device, devices
from onnx import TensorProto, helper
from profiling_fakes import linear_model

import palmtop
from palmtop import hardware
from palmtop.backends.backend import Backend, Capabilities
from palmtop.backends.registry import BACKENDS, BackendEntry
from palmtop.cli import main
from palmtop.commands import inspection, survey
from palmtop.machines import adb
from palmtop.reports.kinds import render
from palmtop.reports.terminal import summary


class Abacus(Backend):
    build = load = None  # Nothing here compiles.

    def capabilities(self):
        return Capabilities(("Abacus",), ("fp32",), software=True)

    def unsupported_ops(self, graph, settings):
        return {node: "no beads left" for node in graph.nodes if node.op.kind == "Linear"}


@pytest.fixture(autouse=True)
def _two_backends(monkeypatch):
    """The CPU, and one that nothing has heard of, which refuses every Linear. The real others are slow to import."""
    monkeypatch.setitem(sys.modules, "novel", SimpleNamespace(Abacus=Abacus))
    monkeypatch.setitem(BACKENDS, "novel", BackendEntry("novel:Abacus"))
    for module in (inspection, survey):
        monkeypatch.setattr(module, "backend_names", lambda: ["cpu", "nnapi", "novel"])
    monkeypatch.setattr(survey, "survey_browser", lambda device: ({}, []))
    monkeypatch.setattr(survey, "call_in_fresh_process", lambda work: work(print))


def test_costs_are_counted_at_the_asked_sizes():
    found = palmtop.inspect(linear_model(width=64), batch_size=5)
    assert [(port.declared_shape, port.shape) for port in (*found.inputs, *found.outputs)] == [
        (("batch", 64), (5, 64))
    ] * 2
    assert (found.parameters, found.operations) == (64 * 64, 2 * 5 * 64 * 64)
    assert found.bytes == 4 * (2 * 5 * 64 + 64 * 64 + 64)  # input, result, weights and bias
    assert [step.op for step in found.plan.steps] == ["Linear"]


def test_the_memory_plan_is_that_of_the_compiled_model():
    plan = palmtop.inspect(linear_model(width=128), batch_size=40, precision="int8", threads=1).plan
    layer_table = palmtop.compile(linear_model(width=128), precision="int8", threads=1).layer_table.at({"batch": 40}, 1)
    assert (plan.weight_bytes, plan.arena_bytes) == (layer_table.weight_bytes, layer_table.arena_bytes)
    assert plan.largest_tensors and plan.weight_bytes < 2 * 128 * 128


def test_a_platform_sets_the_caches_and_rules_out_foreign_backends():
    found = palmtop.inspect(linear_model(), platform="ios")
    assert found.plan.caches.l2 == hardware.CACHE_PROFILES["ios"].l2
    assert [support.backend for support in found.support] == ["cpu", "novel"]


def test_each_backend_says_what_it_cannot_take_and_why():
    cpu, nnapi, novel = palmtop.inspect(linear_model(), precision="int8").support
    assert (cpu.refusals, cpu.obstacle) == ([], None)
    assert nnapi.refusals == [] and "only on Android" in nnapi.obstacle
    assert novel.refusals[0].startswith("Linear") and novel.refusals[0].endswith("no beads left")
    assert "no int8" in novel.obstacle


def test_a_model_that_the_backend_refuses_is_still_described():
    x, y = (helper.make_tensor_value_info(name, TensorProto.DOUBLE, [4]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Exp", ["x"], ["y"], name="growth")], "doubles", [x], [y])
    found = palmtop.inspect(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]))
    assert found.plan is None and "cannot run this model" in found.why_no_plan
    assert "exp at 'growth'" in summary(found).plain


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "auto"}, "Name a fixed --precision"),
        ({"backend": "auto"}, "Name a fixed --backend"),
        ({"shape": "x=2x3"}, "does not fit"),
        ({"seq_length": 9}, "cannot apply"),
        ({"inputs": [{"x": np.zeros((1, 64))}]}, "takes no inputs"),
    ],
)
def test_what_inspect_cannot_do_is_refused(options, message):
    with pytest.raises(palmtop.SettingsError, match=message):
        palmtop.inspect(linear_model(), **options)


@pytest.mark.parametrize(
    ("command", "shown"), [("inspect -m model.onnx", "has 4.10 K parameters"), ("devices", "Abacus (emulated")]
)
def test_the_commands_save_what_they_show(tmp_path, monkeypatch, command, shown):
    monkeypatch.chdir(tmp_path)
    onnx.save(linear_model(), "model.onnx")
    printed = CliRunner().invoke(main, f"{command} -o saved.json", catch_exceptions=False).stdout
    saved = palmtop.report("saved.json", output="saved.html")
    assert shown in printed and summary(saved).plain.splitlines() == printed.splitlines()
    assert json.loads(render(saved))["kind"] == command.split()[0] and render(saved, "csv").count(b"\r\n") > 1


@pytest.mark.models
def test_parameters_are_those_that_transformers_counts():
    assert palmtop.inspect("sentence-transformers/all-MiniLM-L6-v2").parameters == 22_713_216


def test_this_machine_is_described_with_its_backends_and_phones(monkeypatch):
    monkeypatch.setattr(
        adb, "attached", lambda: [adb.Attached("A1", "device", "Pixel 8"), adb.Attached("B2", "unauthorized", "")]
    )
    found = palmtop.devices()
    assert [cores.cpus for cores in found.clusters] == [cluster.cpus for cluster in hardware.host().clusters]
    assert {"sse4.2", "neon"} & set(found.features) and found.default_threads == hardware.default_threads()
    assert [(offer.backend, bool(offer.obstacle)) for offer in found.backends] == [
        ("cpu", False), ("nnapi", True), ("novel", False),
    ]  # fmt: skip
    assert [(phone.device, bool(phone.obstacle)) for phone in found.phones] == [("adb:A1", False), ("adb:B2", True)]


def test_a_broken_adb_does_not_hide_this_machine(monkeypatch):
    def fail():
        raise palmtop.errors.DeviceError("adb's server does not answer.")

    monkeypatch.setattr(adb, "attached", fail)
    text = summary(palmtop.devices()).plain
    assert "does not answer" in text and hardware.host().name in text


@pytest.mark.shared
@pytest.mark.slow
def test_a_phone_lists_its_cores_and_what_each_accelerator_refuses(plug_in, tmp_path):
    from bionic import android_root

    build_stand_in((system := android_root(tmp_path)) / "lib", "aarch64")
    drivers = {"NNAPI_DEVICES": devices(device("tpu", NPU, 3))}
    phone = plug_in("pixel-8", cpu="cortex-a76", system=system, environment=drivers)
    found = palmtop.devices(phone.device)
    assert [len(cores.cpus) for cores in found.clusters] == [1, 4, 4] and "i8mm" in found.features
    tpu, reference = next(offer.accelerators for offer in found.backends if offer.backend == "nnapi")
    assert (tpu.name, tpu.type, reference.lacks) == ("tpu", "npu", ()) and "CONV_2D" in tpu.takes
    assert "Pixel 8" in summary(found).plain.splitlines()[0]

    inspected = palmtop.inspect(linear_model(), platform="android", backend="nnapi")
    assert [x.takes for x in inspected.support[1].accelerators] == [("FULLY_CONNECTED",)] * 2
