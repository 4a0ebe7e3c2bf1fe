"""The command: `python -m benchmarks.web`."""

import argparse
import sys
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

from platformdirs import user_cache_path
from rich.console import Console

from benchmarks import report
from benchmarks.__main__ import MODELS, chosen_cases, positive
from benchmarks.cache import Cache, StepError
from benchmarks.cases import AnyCase, job_for
from benchmarks.engine import Array, Inputs, Setting
from benchmarks.engines.onnxruntime import REFERENCE
from benchmarks.results import CaseResult
from benchmarks.scoring import Scorer
from benchmarks.timing import time_rounds
from benchmarks.web.settings import PEER_PACKAGE, goals_for, settings_for, source_for, webnn_settings_for
from benchmarks.web.tab import Tab
from palmtop.backends.cpu.peak import arithmetic_limits
from palmtop.backends.roofline import ProbePlan
from palmtop.backends.settings import Settings
from palmtop.backends.web.browser.probes import measure_limits_in
from palmtop.errors import PalmtopError
from palmtop.hardware import usable_cpus
from palmtop.machines.browser import LocalBrowser, launch

WEB_MODELS = MODELS[1], MODELS[0], MODELS[4]


class PageScorer(Scorer):
    """The reference is still ONNX Runtime's fp32 outside the browser."""

    def __init__(self, case: AnyCase, cache: Cache, threads: int, browser: LocalBrowser) -> None:
        super().__init__(case, cache, threads)
        self.browser = browser

    def source(self, setting: Setting) -> str:
        return source_for(setting, self.case, self.cache)

    def code(self, setting: Setting) -> object:
        if setting is REFERENCE:
            return super().code(setting)
        return PEER_PACKAGE if setting.is_peer else super().code(setting), version_of(self.browser)

    def outputs(self, setting: Setting, batches: list[Inputs]) -> list[Array]:
        if setting is REFERENCE:
            return super().outputs(setting, batches)
        with Tab(self.browser, self.cache, job_for(self.case, setting, self.source(setting), self.threads)) as tab:
            outputs: list[Array] = tab.call("outputs", batches)
        return outputs


def version_of(browser: LocalBrowser) -> str:
    return str(browser.ask("Browser.getVersion")["product"])


def one_cores_limits(browser: LocalBrowser, is_webnn: bool) -> dict[str, float]:
    """WebNN multiplies only in fp32."""
    if is_webnn:
        return {"fp32": arithmetic_limits()["fp32"]}
    measured = measure_limits_in(browser.open(), ProbePlan(Settings("wasm"), (), seconds=0.02)).operations
    return {precision: measured[precision] for precision in ("fp32", "int8")}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.web",
        description="Time palmtop beside onnxruntime-web in one browser, which PALMTOP_BROWSER may name. Needs npm.",
    )
    add = parser.add_argument
    add("-m", "--models", nargs="+", default=WEB_MODELS, metavar="NAME", help="default: MiniLM, BERT and MobileNetV3")
    add("-b", "--backend", choices=("wasm", "webnn"), default="wasm", help="of both engines (default: wasm)")
    add("-l", "--lengths", nargs="+", type=positive, default=[128], metavar="N", help="tokens (default: 128)")
    add("-t", "--threads", nargs="+", type=positive, default=[1, 2], metavar="N", help="default: 1 2")
    add("-s", "--settings", nargs="+", default=["*"], metavar="PATTERN", help="that names end in, such as '/fp32'")
    add("--rounds", type=positive, default=5, metavar="N", help="turns that each setting gets (default: 5)")
    add("--prepare", action="store_true", help="convert and score, but time nothing")
    add("--cache", type=Path, default=user_cache_path("palmtop-benchmarks"), metavar="DIR", help="default: %(default)s")
    parser.set_defaults(batch_sizes=None, photographs=None)
    return parser.parse_args()


def run(arguments: argparse.Namespace, browser: LocalBrowser) -> bool:
    """Returns whether every setting that this browser can run did."""
    console = Console(markup=False, highlight=False, width=None if sys.stdout.isatty() else 200)
    progress = Console(markup=False, highlight=False, stderr=True, style="dim", soft_wrap=True).print
    cache, threads = Cache(arguments.cache.resolve(), progress), sorted(set(arguments.threads))
    console.print(f"{version_of(browser)}, {PEER_PACKAGE}")
    if is_webnn := arguments.backend == "webnn":  # It runs native code, and may use every core.
        threads = [usable_cpus()]
    limits = {} if arguments.prepare else one_cores_limits(browser, is_webnn)
    results: list[CaseResult] = []
    for case in [case for name in arguments.models for case in chosen_cases(name, arguments, cache)]:
        offered = (webnn_settings_for if is_webnn else settings_for)(case.model.kind)
        settings = [x for x in offered if any(fnmatch(x.name, f"*{pattern}") for pattern in arguments.settings)]
        rows = list(map(PageScorer(case, cache, max(threads), browser).prepare, settings))
        results.append(result := CaseResult(case, threads, rows, goals=goals_for(case.model.kind, arguments.backend)))
        if arguments.prepare:
            report.print_scores(console, str(case), rows)
            continue
        for count in threads:
            progress(f"timing {case}, threads: {count}")
            # No setting is dropped for a slow round: the peer's second thread sometimes sits one out.
            time_rounds(result, count, arguments.rounds, False, partial(Tab, browser, cache), lambda: limits)
        report.print_case(console, result)
    if not arguments.prepare:
        report.print_summary(console, results)
    return not any(row.failure for result in results for row in result.rows)


def main() -> None:
    arguments = parse_arguments()
    try:
        with launch() as browser:
            if not run(arguments, browser):
                sys.exit("Some settings failed, and the comparison lacks them. The reasons are under the tables.")
    except (PalmtopError, StepError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
