import csv
import io
import json
import math
import re
from itertools import pairwise

import jsonschema
import pytest
from report_fakes import AGREEMENT, ENERGY, HOSTILE, STORED, every_record, full_report, plain_report, tuning

from palmtop import PalmtopError
from palmtop.reports.charts import MAX_POINTS, Axis, histogram, series
from palmtop.reports.kinds import render
from palmtop.reports.schema import schema


def table(record):
    content = render(record, "csv")
    assert content.startswith(b"\xef\xbb\xbf") and content.endswith(b"\r\n")
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline=""), strict=True))


def test_csv_holds_the_figures_the_layers_and_every_run():
    report = full_report("模型, é")
    rows = table(report)
    figures = {row["name"]: row["value"] for row in rows if row["row"] == "figure"}
    assert figures["config.model_name"] == "模型, é" and figures["memory.within_budget"] == "True"
    assert [float(row["ms"]) for row in rows if row["row"] == "run"] == pytest.approx(report.latencies_ms)
    assert sum(float(row["share"]) for row in rows if row["row"] == "layer") == pytest.approx(1)


@pytest.mark.parametrize("name", [HOSTILE, "+1+1", "-1+1", "@SUM(A1)", " =1", "\t=1", "\r=1", "\n=1", "\uff1d1"])
def test_no_cell_of_a_csv_is_a_formula(name):
    for record in every_record(name).values():
        for cell in (cell for row in table(record) for cell in row.values()):
            if cell.lstrip().startswith(tuple("=+-@\uff1d")) or cell.startswith(("\t", "\r")):
                assert math.isfinite(float(cell))  # a negative number stays a number


def test_a_trace_has_every_run_and_layer_and_none_overlaps():
    report = full_report(energy=ENERGY)
    events = json.loads(render(report, "trace"))["traceEvents"]
    tracks = {event["args"]["name"].split()[0]: event["tid"] for event in events if event["name"] == "thread_name"}
    slices = {name: [x for x in events if x["ph"] == "X" and x["tid"] == tid] for name, tid in tracks.items()}
    assert [x["dur"] / 1000 for x in slices["Timed"]] == pytest.approx(report.latencies_ms)
    assert [x["name"] for x in slices["Layers"]] == [layer.name for layer in report.layers.layers]
    assert slices["Layers"][0]["args"]["roofline_share"] == 0.75
    assert all(a["ts"] + a["dur"] <= b["ts"] for track in slices.values() for a, b in pairwise(track))
    power = [event for event in events if event["ph"] == "C" and event["name"] == "Power (W)"]
    assert power[0]["ts"] == 0 and power[8]["ts"] == slices["Timed"][0]["ts"]


def test_only_a_profile_has_a_trace():
    with pytest.raises(PalmtopError, match="Use json or html or csv"):
        render(tuning(), "trace")


def test_every_saved_report_matches_the_schema_and_a_wrong_one_does_not():
    jsonschema.Draft202012Validator.check_schema(described := schema())
    validator = jsonschema.Draft202012Validator(described)
    not_a_number = plain_report([1], agreement=AGREEMENT | {"mean": math.nan})
    saved = [render(record) for record in (*every_record().values(), not_a_number)]
    for content in (*saved, *(path.read_bytes() for path in STORED.iterdir())):
        validator.validate(json.loads(content))
    assert not validator.is_valid(json.loads(saved[0]) | {"avg_latency_ms": "fast"})


def test_a_page_stays_small_for_many_runs_and_layers():
    page = render(full_report(runs=100_000, layers=5000), "html")
    assert len(page) < 250_000 and b"Another 4,750 are in the JSON report" in page


def test_a_page_sums_the_layers_of_a_repeated_block():
    # The Linear layers are 0, 5, 10, 15 and 20, which take 55 of the 300 parts of 30 ms.
    assert re.search(
        r"model.layer.\* \(5\)<.{0,80}Linear.{0,80}5.50 ms.{0,50}18%",
        render(full_report(), "html").decode().replace("<wbr>", ""),
    )


def test_a_long_series_keeps_its_one_spike():
    times = [1.0] * 50_000
    times[31_337] = 9.0
    spread, medians = series(range(50_000), times)
    assert max(y for _, y in spread.points) == 9 and [y for _, y in medians.points] == [1] * MAX_POINTS


def test_axes_and_bins_put_values_where_they_belong():
    axis = Axis.linear("ms", [0.3, 3.7])
    assert (axis.ticks, axis.position(1), axis.position(99)) == ([0, 1, 2, 3, 4], 25, 100)
    assert histogram([0.5, 0.6, 2.5, 99], axis, bins=4) == [(0, 1, 50), (2, 3, 25), (3, 4, 25)]
    assert Axis.decades("GOP/s", [0, 3, 100], headroom=1).position(10) == 50
    assert all(flat.low < flat.high for flat in (Axis.linear("", values) for values in ([], [0], [5, 5], [math.nan])))


def test_a_page_says_at_its_top_that_a_file_came_quantised():
    page = render(plain_report([1], backend_details={"products": "int8"}), "html")
    assert b"cpu, fp32, 2 threads (products int8)" in page.partition(b"</header>")[0]
