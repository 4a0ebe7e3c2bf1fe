"""Judges runs that are paced like a camera's frames, where each must end before the next frame is due."""

from collections.abc import Sequence

import numpy as np

from palmtop.profiling.timings import Timings
from palmtop.records.profile import Realtime


def frames_and_delays(starts: Sequence[float], seconds: Sequence[float], fps: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the number of the frame that each run handled, and the seconds from that frame to the run's result."""
    frames = np.floor(np.multiply(starts, fps) + 1e-6)  # A run never starts early, but the product can round down.
    return frames, np.add(starts, seconds) - frames / fps


def judge_pace(timings: Timings, fps: float) -> Realtime:
    frames, delays = frames_and_delays(timings.starts, timings.seconds, fps)
    offered = int(frames[-1] + delays[-1] * fps - frames[0]) + 1
    return Realtime(
        fps=fps,
        deadline_ms=1000 / fps,
        achieved_fps=fps * len(frames) / offered,
        missed_deadlines=int((delays > 1 / fps).sum()),
        dropped_frames=offered - len(frames),
        jitter_ms=1000 * float(delays.std()),
    )
