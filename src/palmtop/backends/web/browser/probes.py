"""Measures the roofline of a backend that runs in a page."""

from contextlib import AbstractContextManager, closing

from palmtop.backends import probes
from palmtop.backends.compilation import build_graph
from palmtop.backends.roofline import HardwareLimits, ProbePlan
from palmtop.backends.web.browser.backend import find_browser_backend
from palmtop.backends.web.browser.executable import PageExecutable
from palmtop.graph import Array
from palmtop.machines.page import Page


def measure_limits_in(tab: AbstractContextManager[Page], plan: ProbePlan) -> HardwareLimits:
    """The page times the probes itself, because a call from Python takes about as long as a probe does."""

    def time_one(amounts: Array, tries: int) -> probes.Timed:
        (done,), seconds = executable.fastest([amounts], tries)
        return done, seconds

    settings = plan.settings
    artifact = build_graph(probes.probe_graph(probes.works_for(plan)), settings)
    options = find_browser_backend(settings.backend).runtime_options(settings)
    with closing(PageExecutable(tab, artifact, settings.backend, options)) as executable:
        return probes.measure_limits(plan, probes.sequential_clock(time_one))
