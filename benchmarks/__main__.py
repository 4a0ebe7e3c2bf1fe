"""The command: `python -m benchmarks`."""

import argparse
import sys
from fnmatch import fnmatch
from importlib.metadata import PackageNotFoundError
from itertools import product
from pathlib import Path

from huggingface_hub.errors import HFValidationError
from platformdirs import user_cache_path
from rich.console import Console

from benchmarks import report
from benchmarks.cache import Cache, StepError
from benchmarks.cases import AnyCase, model_named
from benchmarks.engine import CNN, TEXT, VIT, Setting
from benchmarks.engines import settings_for
from benchmarks.image_models import ImageCase, ImageClassifier
from benchmarks.models import Case
from benchmarks.photographs import photograph_folder
from benchmarks.results import CaseResult
from benchmarks.scoring import Scorer
from benchmarks.timing import time_rounds, time_startups
from palmtop.errors import PalmtopError, SettingsError
from palmtop.hardware import default_threads

MODELS = (
    "google-bert/bert-base-uncased",
    "sentence-transformers/all-MiniLM-L6-v2",
    "google/vit-base-patch16-224",
    "microsoft/resnet-50",
    "timm/mobilenetv3_small_100.lamb_in1k",
)
# Batch size and length: three usual shapes, then three that fill no tile evenly.
SHAPES = ((1, 16), (1, 128), (1, 384), (1, 53), (1, 203), (4, 75))
STARTS = 9


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description="Time palmtop beside ONNX Runtime, OpenVINO, LiteRT and ncnn. Every combination of the lists runs.",
        epilog=f"Settings: {', '.join(setting_names())}",
    )
    add = parser.add_argument
    shapes = " ".join(f"{batch}x{length}" for batch, length in SHAPES)
    add(
        "-m",
        "--models",
        nargs="+",
        default=MODELS,
        metavar="NAME",
        help="hub names (default: two text and three image models)",
    )
    add("-l", "--lengths", nargs="+", type=positive, metavar="N", help=f"tokens (default shapes: {shapes})")
    add("-b", "--batch-sizes", nargs="+", type=positive, metavar="N", help="rows (default with --lengths: 1)")
    add("-t", "--threads", nargs="+", type=positive, metavar="N", help="default: one, and all fast cores")
    add("-s", "--settings", nargs="+", default=["*"], metavar="PATTERN", help="such as palmtop, int8 or 'open*bf16'")
    add("--onnx", action="store_true", help="also run palmtop from the ONNX file that the peers start from")
    add("--photographs", type=Path, metavar="DIR", help="your own 45 or more, in place of those from Debian")
    add("--rounds", type=positive, default=5, metavar="N", help="turns that each setting gets (default: 5)")
    add("--keep-slow", action="store_true", help="time peers in every round even if they are far behind")
    add("--no-startup", action="store_true", help="skip the time to the first result")
    add("--prepare", action="store_true", help="convert and score, but time nothing")
    add("--json", type=Path, metavar="FILE", help="write every sample here, after each case")
    add("--cache", type=Path, default=user_cache_path("palmtop-benchmarks"), metavar="DIR", help="default: %(default)s")
    return parser.parse_args()


def setting_names() -> list[str]:
    return sorted({setting.name for kind in (TEXT, VIT, CNN) for setting in settings_for(kind)})


def chosen_settings(kind: str, patterns: list[str], with_onnx: bool) -> list[Setting]:
    for pattern in patterns:
        if not any(fnmatch(name, f"*{pattern}*") for name in setting_names()):
            raise SettingsError(f"No setting matches {pattern!r}. There are: {', '.join(setting_names())}.")
    offered = [
        setting for setting in settings_for(kind) if with_onnx or setting.is_peer or setting.conversion != "onnx"
    ]
    return [setting for setting in offered if any(fnmatch(setting.name, f"*{pattern}*") for pattern in patterns)]


def chosen_cases(name: str, arguments: argparse.Namespace, cache: Cache) -> list[AnyCase]:
    model, batch_sizes, lengths = model_named(name), arguments.batch_sizes, arguments.lengths
    if isinstance(model, ImageClassifier):
        photographs = photograph_folder(cache, arguments.photographs)
        return [ImageCase.prepare(model, batch, photographs, cache) for batch in batch_sizes or [1]]
    for length in lengths or ():
        if length not in (allowed := model.lengths):
            raise SettingsError(f"{name} takes {allowed[0]} to {allowed[-1]} tokens, not {length}.")
    shapes = list(product(batch_sizes or [1], lengths or [128])) if batch_sizes or lengths else SHAPES
    return [Case(model, *shape) for shape in shapes]


def run(arguments: argparse.Namespace) -> bool:
    """Returns whether every setting that this processor can run did."""
    # In a pipe or a file, lines may be as long as the tables need.
    console = Console(markup=False, highlight=False, width=None if sys.stdout.isatty() else 200)
    progress = Console(markup=False, highlight=False, stderr=True, style="dim", soft_wrap=True).print
    cache = Cache(arguments.cache.resolve(), progress)
    threads = sorted(set(arguments.threads or (1, default_threads())))
    results: list[CaseResult] = []
    succeeded = True
    for case in [case for name in arguments.models for case in chosen_cases(name, arguments, cache)]:
        settings = chosen_settings(case.model.kind, arguments.settings, arguments.onnx)
        progress(f"preparing {case}")
        scorer = Scorer(case, cache, max(threads))
        rows = [scorer.prepare(setting) for setting in settings]
        if arguments.prepare:
            report.print_scores(console, str(case), rows)
        else:
            result = CaseResult(case, threads, rows)
            for count in threads:
                progress(f"timing, threads: {count}")
                time_rounds(result, count, arguments.rounds, drop_slow=not arguments.keep_slow)
            if not arguments.no_startup:
                progress("timing start-up")
                time_startups(result, STARTS)
            results.append(result)
            report.print_case(console, result)
            if arguments.json:
                report.write_json(arguments.json, results)
        succeeded &= not any(row.failure for row in rows)
    report.print_summary(console, results)
    return succeeded


def main() -> None:
    try:
        if not run(parse_arguments()):
            sys.exit("Some settings failed, and the comparison lacks them. The reasons are under the tables.")
    except PackageNotFoundError as error:
        sys.exit(f"The benchmark needs {error.name}. Install it with: pip install -e '.[compare]'")
    except (PalmtopError, StepError, HFValidationError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
