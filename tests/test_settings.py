"""A setting is declared in `Settings` and in `flags`, and everything else follows from those two."""

import shutil
import subprocess
import sys
from pathlib import Path

from onnx import save
from profiling_fakes import linear_model

import palmtop

USE_THE_NEW_SETTING = """
import json, palmtop
from click.testing import CliRunner
from palmtop.cli import main
from palmtop.commands.compare import _parse
from palmtop.records.tuning import TunedSettings

assert palmtop.compile("model.onnx").settings.no_magic is False
assert not palmtop.compile("model.onnx", no_magic=True).from_cache
json.dump({"settings": {"no_magic": True}}, open("tuned.json", "w"))
assert palmtop.compile("model.onnx", config="tuned.json").settings.no_magic
assert _parse("threads=1,no-magic") == {"threads": 1, "no_magic": True}
assert TunedSettings.model_fields["no_magic"].default is False

command = "profile -m model.onnx --no-magic --mode memory -i 2 --no-advice -o report.json"
assert "--no-magic" in CliRunner().invoke(main, command.split(), catch_exceptions=False).stdout
assert palmtop.report("report.json").config.no_magic
"""


def test_a_new_setting_takes_two_lines(tmp_path, monkeypatch):
    package = shutil.copytree(Path(palmtop.__file__).parent, tmp_path / "palmtop")
    for file, line in {
        "backends/settings.py": "    no_magic: bool = False\n",
        "flags.py": '    no_magic: Annotated[bool | None, Flag(Kind.SWITCH, "Use no magic.")]\n',
    }.items():
        source = (package / file).read_text()
        (package / file).write_text(source.replace("    no_optimize: ", f"{line}    no_optimize: "))
    save(linear_model(), tmp_path / "model.onnx")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    result = subprocess.run([sys.executable, "-c", USE_THE_NEW_SETTING], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
