"""Records with known figures, for the tests of how they are shown."""

import json
import random
import statistics
from datetime import UTC, datetime
from itertools import accumulate
from pathlib import Path

import numpy as np

from palmtop.records.comparison import Comparison
from palmtop.records.profile import Fleet, Report
from palmtop.records.tuning import Tuning

STORED = Path(__file__).parents[1] / "reports" / "stored"
HOSTILE = '=cmd|"</title></svg><script>alert(1)</script><img src=x onerror=alert(1)>[bold]{{7*7}}\x1b[2J' + "W" * 90
NOW = datetime(2027, 1, 2, 12, tzinfo=UTC)

_FIRST = json.loads((STORED / "schema-1.json").read_bytes())
MACHINE, AGREEMENT = _FIRST["measured_on"], _FIRST["agreement"]
PHONE = MACHINE | {"device": "adb:R5CT", "name": "Pixel 8", "processor": "Tensor G3", "platform": "android"}

REALTIME = {
    "fps": 30, "deadline_ms": 33.33, "achieved_fps": 28.5, "missed_deadlines": 5, "dropped_frames": 6, "jitter_ms": 2.5,
}  # fmt: skip
ENERGY = {
    "source": "RAPL", "cpu_ms_per_inference": 58.0, "joules_per_inference": 0.125, "watts": 5.2, "idle_watts": 1.0,
    "start_celsius": 35.0, "peak_celsius": 47.0, "battery_percent_per_hour": 31.0,
    "samples": [
        {"at_ms": 250.0 * i, "watts": 5.2 + i % 3 / 9 if i > 0 else 1.0, "celsius": 35 + max(i, 0), "clock_mhz": None}
        for i in range(-8, 13)
    ],
}  # fmt: skip


def plain_report(latencies_ms, name="model", config=None, **fields):
    """Only what the first version had."""
    figures = {
        "config": _FIRST["config"] | {"model_name": name, "precision": "fp32"} | (config or {}),
        "backend_details": {"instruction_set": "neon"},
        "agreement": None,
        "latencies_ms": latencies_ms,
        "total_operations": len(latencies_ms),
        "avg_latency_ms": statistics.fmean(latencies_ms),
        "stdev_latency_ms": float(np.std(latencies_ms, ddof=1)) if len(latencies_ms) > 1 else None,
        "min_latency_ms": min(latencies_ms),
        "median_latency_ms": statistics.median(latencies_ms),
        "p95_latency_ms": np.percentile(latencies_ms, 95),
        "max_latency_ms": max(latencies_ms),
        "throughput_ops_per_sec": 1000 / statistics.fmean(latencies_ms),
    }
    return Report.model_validate(_FIRST | figures | fields)


def full_report(name="model", runs=100, layers=24, **fields):
    """Every part of a profile. Layer `i` takes `i + 1` parts of 30 ms."""
    noise = random.Random(0)
    latencies = [27 + 5 * run / runs + noise.expovariate(1.2) for run in range(runs)]
    whole = layers * (layers + 1) / 2
    times = [30 * (i + 1) / whole for i in range(layers)]
    described = [
        {
            "name": f"{name}.layer.{i}", "kind": ("Linear", "Attention", "LayerNorm", name, "Add")[i % 5],
            "start_ms": 0.98 * start, "ms": ms, "share": ms / 30, "precision": "fp32", "roofline_share": 0.75,
            "operations": int(ms * 1e8 / (1 + i % 5) ** 2), "bytes": int(ms * 3e6 * (1 + i % 7)), "bound": "arithmetic",
        }
        for i, (ms, start) in enumerate(zip(times, accumulate(times, initial=0), strict=False))
    ]  # fmt: skip
    roofline = {"gops": {"fp32": 140.0, "int8": 560.0}, "gb_per_sec": {"L2": 120.0, "memory": 40.0}, "share": 0.75}
    gain = {"speedup": 3.0, "speedup_interval": (2.9, 3.1), "latency_ms": 10.0, "peak_memory_mb": 60.0}
    gain["reason"] = "3.0x faster, with agreement 0.99951"
    parts = {
        "starts_ms": list(accumulate(latencies, initial=0))[:-1],
        "layers": {"layers": described, "runs": 15, "sum_ms": 30.0, "without_timers_ms": 29.5, "roofline": roofline},
        "memory": _FIRST["memory"] | {
            "weights_mb": 86.0, "resident_weights_mb": 42.0, "arena_mb": 2.0, "runtime_mb": 50.0, "growth_mb": 0.0,
            "largest_tensors": [{"name": f"{name}.layer.0", "shape": (1, 128, 1536), "mb": 0.75}],
            "resident_mb": [(run, 94.0) for run in range(1, runs + 1, 10)],
        },
        "drift": {"early_ms": 28.0, "sustained_ms": 32.0, "flagged": True},
        "warnings": [{"kind": "drift", "message": "It slowed by 14% as it ran. The device may be heating up."}],
        "advice": [
            {"flags": "--precision int8", "outcome": "recommended", "agreement": AGREEMENT, **gain},
            {"flags": f"-b {name}", "outcome": "untried", "reason": "cannot run here"},
            {"flags": "--threads 1", "outcome": "rejected", "reason": "is 1.9x as slow", "latency_ms": 57.0},
        ],
        "recommendations": ["Use int8.", "Try it on a phone."],
    }  # fmt: skip
    return plain_report(latencies, name, **parts | fields)


def tuning(name="model", picked=True):
    def candidate(precision, threads, ms, mb, *objections):
        figures = {"latency_ms": ms, "p95_latency_ms": ms and 1.1 * ms, "peak_memory_mb": mb, "objections": objections}
        setting = {"backend": "cpu", "precision": precision, "threads": threads}
        agreement = AGREEMENT if ms and precision != "fp32" else None
        return {"flags": f"--precision {precision} --threads {threads}", "agreement": agreement, **setting, **figures}

    settings = dict.fromkeys(("accelerator", "preset", "inputs", "batch_size", "seq_length")) | {
        "model": name, "platform": "generic", "backend": "cpu", "precision": "int8", "threads": 2, "no_fuse": False,
        "no_optimize": False, "option": {}, "shape": {},
    }  # fmt: skip
    candidates = [
        candidate("int8", 2, 13.5, 150),
        candidate("int8", 1, 24.1, 149),
        candidate("bf16", 2, 26.0, 230),
        candidate("fp32", 2, 48.0, 390, "over the budget by 134 MB"),
        candidate("int4", 2, None, None, f"{name} cannot run"),
    ]
    return Tuning(
        created_at=NOW, interrupted=False, model_name=name, settings=settings if picked else None, goal="latency",
        inputs="built-in texts", measured_on=MACHINE, budget_mb=256, deadline_ms=33.0, notes=[],
        candidates=candidates if picked else candidates[3:],
    )  # fmt: skip


def comparison(name="new", verdict="slower", ratio=1.1, interval=(1.08, 1.12)):
    def side(label, ms):
        times = [ms * (1 + wobble / 100) for wobble in (0, 1, -1, 2, 0, -1)]
        figures = {"latency_ms": ms, "latencies_ms": times, "peak_memory_mb": 94.0, "agreement": None}
        return {"label": label, "measured_on": MACHINE, **figures}

    return Comparison(
        created_at=NOW, interrupted=False, first=side("old", 20), second=side(name, 20 * ratio), method="interleaved",
        verdict=verdict, ratio=ratio, interval=interval, fail_if_slower=5, failed=interval[0] > 1.05, notes=[],
    )  # fmt: skip


def fleet(name="model"):
    reports = [full_report(name, measured_on=PHONE | {"name": name}), plain_report([10.0, 10.5, 9.5], name)]
    return Fleet(reports=reports, failures={"ssh:board": f"{name} does not answer."})


def every_record(name="model"):
    return {
        "first version": Report.model_validate(_FIRST),
        "one run": plain_report([0.0123], name, peak_memory_mb=None),
        "performance": full_report(name),
        "memory": full_report(name, config={"profiling_mode": "memory"}, interrupted=True),
        "realtime": full_report(name, config={"profiling_mode": "realtime"}, realtime=REALTIME),
        "energy": full_report(name, config={"profiling_mode": "energy"}, energy=ENERGY, measured_on=PHONE),
        "tune": tuning(name),
        "tune without a pick": tuning(name, picked=False),
        "compare": comparison(name),
        "fleet": fleet(name),
    }
