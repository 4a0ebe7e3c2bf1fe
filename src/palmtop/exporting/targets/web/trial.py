"""Runs an exported folder in this machine's browser, as a page would."""

import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path

from palmtop.backends.signature import Signature
from palmtop.backends.web.browser.executable import serve_scripts
from palmtop.backends.web.browser.shared import shared_page
from palmtop.errors import UnsupportedError
from palmtop.exporting.targets import Exported
from palmtop.graph import Array

_TRIAL = "trial.js"


def runnable(folder: Path, signature: Signature, backends: Sequence[str], details: dict[str, str]) -> Exported:
    try:
        with shared_page() as page:
            serve_scripts(page, backends)
            browser = page.call("runtime/browser.js", "identify")["browser"]
            emulated = backends == ["webgpu"] and page.call("webgpu/runtime.js", "capabilities")["software"]
    except UnsupportedError as reason:
        # The first sentence becomes a clause, so it starts in lower case unless its first word is an acronym.
        cause = str(reason).partition(". ")[0].rstrip(".")
        return Exported(None, cause[:1].lower() + cause[1:] if cause[1:2].islower() else cause, details)

    def run(feeds: Sequence[Mapping[str, Array]]) -> list[dict[str, Array]]:
        root = f"exports/{secrets.token_hex(8)}"
        names = [spec.name for spec in signature.inputs]
        with shared_page() as page:
            page.serve(_TRIAL, Path(__file__).with_name(_TRIAL))
            page.serve(root, folder)
            try:
                details.update(page.call(_TRIAL, "open", root))
                bound = (dict(zip(names, signature.bind(feed)[0], strict=True)) for feed in feeds)
                return [page.call(_TRIAL, "run", root, feed) for feed in bound]
            finally:
                page.tell(_TRIAL, "close", root)
                page.withdraw(root)

    ran_on = f"{browser}, with a software adapter" if emulated else browser
    return Exported(run, ran_on, details, emulated)
