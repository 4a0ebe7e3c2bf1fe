"""palmtop beside other inference engines. Run `python -m benchmarks --help` from the repository's root."""

import os

# The peers report usage unless told not to before they are imported. Every process of the benchmark starts here.
os.environ.update(
    ORT_DISABLE_TELEMETRY="1",
    OPENVINO_TELEMETRY_OPTOUT="1",
    NNCF_CI="1",
    HF_HUB_DISABLE_TELEMETRY="1",
)
