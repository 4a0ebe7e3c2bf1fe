"""Reports that users saved must open whole in every later release. Never edit a stored file: add one."""

import json
from pathlib import Path

import pytest

import palmtop


@pytest.mark.parametrize("path", sorted(Path(__file__).with_name("stored").iterdir()), ids=lambda path: path.name)
def test_a_stored_report_opens_whole(path):
    report = palmtop.Report.model_validate_json(path.read_text())
    assert report.model_dump(mode="json", exclude_unset=True) == json.loads(path.read_text())
