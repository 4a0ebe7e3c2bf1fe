"""The commands, through the real adb to a stand-in phone that runs the arm64 library under qemu."""

import numpy as np
import onnx
import pytest
from nnapi_stand_in import GPU, NPU, device, devices
from profiling_fakes import linear_model

import palmtop
from palmtop.backends.nnapi.plan import OPERATIONS
from palmtop.errors import UnsupportedError

pytestmark = [pytest.mark.shared, pytest.mark.slow]


@pytest.fixture
def phone(plug_in, android_with_nnapi):
    drivers = devices(device("vendor-dsp", NPU, 4, f"-{OPERATIONS['FULLY_CONNECTED']}"), device("vendor-gpu", GPU, 4))
    return plug_in("pixel-8", cpu="cortex-a76", system=android_with_nnapi, environment={"NNAPI_DEVICES": drivers})


@pytest.fixture
def model(tmp_path):
    onnx.save(linear_model(), tmp_path / "model.onnx")
    return str(tmp_path / "model.onnx")


def test_a_profile_names_the_device_that_ran(phone, model):
    inputs = [{"x": row} for row in np.random.default_rng(0).standard_normal((30, 1, 64), np.float32)]
    flags = {"platform": "android", "backend": "nnapi", "iterations": 5, "warmup": 1, "advice_seconds": 0}
    report = palmtop.profile(model, preset="balanced", inputs=inputs, **flags)
    details = report.backend_details
    assert (report.measured_on.device, details["device"], details["executions"]) == (phone.device, "vendor-gpu", "7")
    assert details["refusals"] == "vendor-dsp does not take FULLY_CONNECTED (y)"
    assert details["batched_rate"].endswith("2 at once")
    assert (details["arithmetic"], "only the phone can tell" in report.choice.reason) == ("fp32", True)
    with pytest.raises(UnsupportedError, match="vendor-dsp does not take FULLY_CONNECTED"):
        palmtop.profile(model, accelerator="npu", **flags)
