"""Real photographs to score image models on, and others to calibrate on. README.md credits them."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from benchmarks.cache import Cache, StepError, run_logged
from palmtop.accuracy.agreement import GATE_INPUTS
from palmtop.importers.photographs import find_photographs, open_photograph

# Debian's packages: where each keeps a picture, and which of its pictures are photographs.
PACKAGES = {
    "python3-skimage": (
        "**/skimage/data/{}.*",
        "astronaut camera chelsea coffee coins rocket hubble_deep_field ihc retina brick grass gravel",
    ),
    "lomiri-wallpapers-16.04": (
        "**/{}_by_*.jpg",
        "Bridge Dragonfly Picture_0B Picture_1A Wine aitzgorri free friends greentock life picosdeeuropa "
        "seeding sunset",
    ),
    "mate-backgrounds": (
        "**/nature/{}.jpg",
        "Aqua Blinds Dune FreshFlower Garden GreenMeadow LadyBird RainDrops Storm TwoWings Wood YellowFlower",
    ),
    "plasma-workspace-wallpapers": (
        "**/{}/contents/images/2560x1600.jpg",
        "BytheWater ColdRipple ColorfulCups DarkestHour EveningGlow FallenLeaf Grey Kite OneStandsOut Path summer_1am",
    ),
}
LONGEST_SIDE = 1024  # Still well above any model's size, and quick to decode.
CALIBRATION_EVERY = 3


def photograph_folder(cache: Cache, own: Path | None) -> Path:
    """Holds the folders `scored` and `calibration`, which share no photograph."""
    if own is None:
        return cache.entry("photographs", PACKAGES, lambda target: write_from_debian(target, cache))
    paths = find_photographs(own.resolve())
    key = [(path, path.stat().st_ctime_ns) for path in paths]
    return cache.entry("photographs", key, lambda target: write_sets(target, [(path.stem, path) for path in paths]))


def write_from_debian(target: Path, cache: Cache) -> None:
    if not shutil.which("apt-get"):
        raise StepError("The benchmark takes its photographs from Debian's packages. Give your own: --photographs DIR.")
    cache.progress(f"downloading photographs: {', '.join(PACKAGES)}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        run_logged(["apt-get", "download", *PACKAGES], target.parent, cwd=folder)
        for archive in list(folder.glob("*.deb")):
            run_logged(["dpkg-deb", "--extract", archive, folder], target.parent)
        found = [
            (name, path)
            for pattern, names in PACKAGES.values()
            for name in names.split()
            for path in sorted(folder.glob(pattern.format(name)))[:1]
        ]
        write_sets(target, found)


def write_sets(target: Path, photographs: Sequence[tuple[str, Path]]) -> None:
    """Every third photograph is for calibration: whole, and in two halves."""
    if len(photographs) - len(photographs) // CALIBRATION_EVERY < GATE_INPUTS:
        raise StepError(f"{len(photographs)} photographs leave under {GATE_INPUTS} to score. Give more: --photographs.")
    scored, calibration = target / "scored", target / "calibration"
    for folder in (scored, calibration):
        folder.mkdir(parents=True)
    for number, (name, path) in enumerate(photographs, 1):
        image = open_photograph(path)
        image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        parts = {"": image} if number % CALIBRATION_EVERY else {"": image, **halves(image)}
        for suffix, part in parts.items():
            folder = scored if number % CALIBRATION_EVERY else calibration
            part.save(folder / f"{number:03}-{name}{suffix}.png", compress_level=1)


def halves(image: Image.Image) -> dict[str, Image.Image]:
    width, height = image.size
    return {"-left": image.crop((0, 0, width // 2, height)), "-right": image.crop((width // 2, 0, width, height))}
