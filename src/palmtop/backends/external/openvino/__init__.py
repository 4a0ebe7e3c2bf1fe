"""OpenVINO, on its CPU plugin and set for the lowest latency."""
