"""An export as an app uses it."""

import json
import shutil
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import xxhash
from playwright.sync_api import sync_playwright
from stand_ins.browser import chromium_path
from tiny_encoder import LONGEST, WIDTH, tiny_encoder

import palmtop
from palmtop.backends.cache import Section
from palmtop.backends.settings import Settings
from palmtop.backends.web.browser.executable import serve_scripts
from palmtop.compiler import Compilation, Job
from palmtop.exporting.targets import ExportRequest, web
from palmtop.exporting.targets.web import builds, example
from palmtop.graph import interpret
from palmtop.machines.server import ISOLATION
from palmtop.passes import optimize
from palmtop.reports.reading import read_report
from palmtop.reports.terminal import summary

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("browser")]

TITLE = '</title><script>"@NAME@"'
FEED = {"ids": np.array([[3, 1, 4, 1, 5]]), "mask": np.ones((1, 5), np.int64)}
EMPTY = Section.of(b"")
EXPECTED = interpret(tiny_encoder(), FEED)["hidden"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, browser):
    folder = tmp_path_factory.mktemp("web")
    about = {"inputs": "generated", "batch_size": 1, "sequence_length": 5}
    settings = Settings("auto", threads=0)
    web.export(
        ExportRequest(optimize(tiny_encoder()), settings, "tiny_model", "web", TITLE, print, FEED, about, 512), folder
    )
    return folder


@pytest.fixture
def app(browser, folder, request):
    """Evaluates the body of an async function, with the export's module as `app`."""
    root = f"app/{abs(hash(request.node.name))}"
    browser.serve(root, folder)

    def evaluate(body):
        return browser.evaluate(f"async (root) => {{ const app = await import(`./${{root}}/index.js`); {body} }}", root)

    evaluate.replace = lambda name, content: browser.serve(f"{root}/{name}", content)
    return evaluate


def test_the_command_runs_what_it_wrote(model, tmp_path):
    (tmp_path / "tuned.json").write_text(json.dumps({"settings": {"backend": "webgpu"}}))
    record = palmtop.export(model, target="web", output=tmp_path / "out", config=tmp_path / "tuned.json")
    assert record.backend == "webgpu" and "software adapter" in record.check.ran_on and record.check.difference < 1e-5
    assert {name.split("/")[0] for name in record.files if "/" in name} == {"runtime", "webgpu"}


def test_auto_leaves_out_a_backend_that_lacks_the_precision(model, tmp_path):
    record = palmtop.export(model, target="web", backend="auto", precision="int4", output=tmp_path / "out")
    assert record.details["webnn"].startswith("left out") and record.details["wasm"] == "taken here, and checked"
    assert not (tmp_path / "out/webnn").exists() and record.agreement.mean < 0.999


def test_with_no_browser_it_is_exported_and_not_run(model, tmp_path, monkeypatch):
    monkeypatch.setenv("PALMTOP_BROWSER", "/no/such/chrome")
    record = palmtop.export(model, target="web", backend="webgpu", output=tmp_path / "out")
    assert record.check is None and "/no/such/chrome" in record.why_unchecked


@pytest.mark.models
def test_bert_in_int8_on_every_backend_is_under_300_kb_without_its_weights(tmp_path, monkeypatch):
    """The answers that stand in for the built-in check's are as long as the real ones."""
    write_data, rng = builds.write_data, np.random.default_rng(0)
    answers = {"last_hidden_state": rng.standard_normal(128 * 768, "f"), "pooler_output": rng.standard_normal(768, "f")}
    monkeypatch.setattr(example, "_run", lambda *_: answers)
    monkeypatch.setattr(
        builds, "write_data", lambda to, name, x: write_data(to, name, EMPTY if "weights" in name else x)
    )
    settings, ids = Settings("auto", "int8", threads=0), rng.integers(30000, size=(1, 128))
    graph, feed = Compilation(Job("bert-base", settings)).graph, {"input_ids": ids}
    feed |= {"attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    web.export(ExportRequest(graph, settings, "bert_base", "web", "bert-base", print, feed, {}, 512), tmp_path)
    assert {"webgpu", "webnn", "wasm"} <= {path.name for path in tmp_path.iterdir()}
    assert sum(path.stat().st_size for path in tmp_path.rglob("*.*")) < 300 << 10


def test_auto_says_what_it_took_and_downloads_only_those_weights(app):
    backend, skipped, fetched, progress, runs = app("""
        const [real, fetched, progress] = [fetch, [], []];
        globalThis.fetch = (url, options) => (fetched.push(`${url}`), real(url, options));
        const model = await app.load({ onProgress: (step) => progress.push(step) }).finally(() => (fetch = real));
        await model.dispose();
        const own = progress.filter((step) => step.backend === "wasm");
        return [model.backend, model.skipped, fetched, own, model.stats().runs];
    """)
    assert (backend, [x["backend"] for x in skipped], runs) == ("wasm", ["webgpu", "webnn"], 0)
    assert "software adapter" in skipped[0]["reason"]
    assert [url.split("/")[-2] for url in fetched if "/weights." in url] == ["wasm"]
    loaded = [step["loaded"] for step in progress]
    assert loaded == sorted(loaded) and loaded[0] < loaded[-1] == progress[-1]["total"]


def test_webgpu_is_no_npu_and_an_undefined_option_keeps_its_default(app):
    refusal, backend = app("""
        const model = await app.load({ accelerator: undefined });
        await model.dispose();
        return [await app.load({ backend: "webgpu", accelerator: "npu" }).catch(String), model.backend];
    """)
    assert "WebGPU cannot run on an 'npu'" in refusal and backend == "wasm"


def test_the_types_name_the_arrays_that_a_model_gives(browser):
    serve_scripts(browser, [])
    arrays = browser.evaluate("""async () => {
        const { ARRAYS } = await import("./runtime/tensors.js");
        return Object.entries(ARRAYS).map(([type, { name }]) => [type, name]);
    }""")
    assert [[dtype, web._typed_array(np.dtype(dtype))] for dtype, _ in arrays] == arrays


def test_a_backend_that_gives_wrong_answers_is_skipped_or_refused(app, folder):
    """Wrong weights with a checksum to match stand in for a broken driver."""
    (weights,) = folder.glob("webgpu/weights.*.bin")
    wrong = np.fromfile(weights, np.float32)[::-1].tobytes()
    app.replace(f"webgpu/{weights.name}", wrong)
    checksums = (b"%d" % xxhash.xxh32_intdigest(data) for data in (weights.read_bytes(), wrong))
    app.replace("index.js", (folder / "index.js").read_bytes().replace(*checksums))
    backend, (skipped,), alone = app("""
        const model = await app.load({ backend: ["webgpu", "wasm"], accelerator: "cpu" });
        await model.dispose();
        await (await app.load({ backend: "webgpu", check: false })).dispose();
        return [model.backend, model.skipped, await app.load({ backend: "webgpu" }).catch(String)];
    """)
    assert backend == "wasm" and "webgpu backend gives wrong answers here: hidden is" in skipped["reason"]
    assert skipped["reason"] in alone


def test_the_checksum_is_xxh32_however_the_bytes_arrive(browser):
    serve_scripts(browser, [])
    data = np.random.default_rng(0).bytes(100)
    found = browser.evaluate(
        """async (data) => {
            const { Checksum } = await import("./runtime/checksum.js");
            return data.map((_, length) => {
                const [checksum, step] = [new Checksum(), 1 + ((7 * length) % 41)];
                const bytes = Uint8Array.from(data.slice(0, length));
                for (let i = 0; i < length; i += step) checksum.add(bytes.subarray(i, i + step));
                return checksum.value();
            });
        }""",
        list(data),
    )
    assert found == [xxhash.xxh32_intdigest(data[:length]) for length in range(len(data))]


@pytest.mark.parametrize("backend", ["wasm", "webgpu"])
def test_a_download_with_one_wrong_bit_is_made_again(app, backend):
    outputs = app(f"""
        const real = fetch;
        globalThis.fetch = async (url, options) => {{
            const bytes = new Uint8Array(await (await real(url, options)).arrayBuffer());
            if (options.cache !== "reload") bytes[bytes.length >> 1] ^= 64;
            return new Response(bytes);
        }};
        const model = await app.load({{ backend: "{backend}" }}).finally(() => (fetch = real));
        return model.run({{ ids: [[3, 1, 4, 1, 5]] }}).finally(() => model.dispose());
    """)
    np.testing.assert_allclose(outputs["hidden"], EXPECTED, atol=1e-4)


def test_a_load_that_cannot_work_says_why(app, folder):
    (weights,) = folder.glob("wasm/weights.*.bin")
    app.replace(f"wasm/{weights.name}", weights.read_bytes()[:-8])
    short, unknown, aborted = app("""
        const wishes = [{ backend: "wasm" }, { backend: "metal" }, { signal: AbortSignal.abort() }];
        const spell = (error) => `${error.kind ?? error.name}: ${error.message}`;
        return Promise.all(wishes.map((wish) => app.load(wish).catch(spell)));
    """)
    assert short.startswith("download: ") and f"{weights.name}: it is shorter than" in short
    assert unknown.startswith("settings: This export has no backend 'metal'") and aborted.startswith("AbortError")


def test_a_worker_that_does_not_start_leaves_one_thread(app):
    app.replace("wasm/worker.js", b"throw new Error('refused')")
    outputs, threads, (warning,) = app("""
        const model = await app.load({ backend: "wasm", threads: 2 });
        const outputs = await model.run({ ids: [[3, 1, 4, 1, 5]] });
        return [outputs, model.details().threads, await model.dispose().then(() => model.warnings)];
    """)
    np.testing.assert_allclose(outputs["hidden"], EXPECTED, atol=1e-4)
    assert threads == "1" and "a worker did not start" in warning


REFUSED = {
    "[[1]]": "Give the inputs as an object",
    "{}": "The input ids is missing",
    "{ ids: [[1]], idz: [[1]] }": "no input called 'idz'",
    "{ ids: [1, 2] }": "ids has shape [2], but the model takes ids (int64, [batch, length])",
    "{ ids: [[1, 2], [3]] }": "rows of one length",
    "{ ids: [[1.5]] }": "ids holds 1.5, which does not fit",
    "{ ids: [['1']] }": "ids holds the text '1'",
    "{ ids: [[2n ** 64n + 1n]] }": f"ids holds {2**64 + 1}, which does not fit",
    "{ ids: [[2 ** 40]] }": f"ids holds {2**40}, but the table",
    "{ ids: { data: new Float32Array(1), shape: [1, 1] } }": "ids is a Float32Array",
    "{ ids: { data: [1, 2], shape: [1, 3] } }": "ids has 2 values, but its shape [1, 3] holds 3",
    "{ ids: null }": "as {data, shape} or as nested arrays",
    "{ ids: [[1, 2]], mask: [[1]] }": "mask has a length of 1, but it is already 2",
    f"{{ ids: [Array({LONGEST + 1}).fill(1)] }}": f"at most {LONGEST}",
}


def test_inputs_are_converted_or_refused_by_name_and_runs_are_counted(app):
    outputs, errors, stats, reset, disposed = app(f"""
        const model = await app.load({{ backend: "wasm", threads: 1 }});
        const [ids, shape] = [[3, 1, 4, 1, 5], [1, 5]];
        const [wide, narrow] = [BigInt64Array.from(ids, BigInt), Int32Array.from(ids)];
        const forms = [[ids], {{ data: wide, shape }}, {{ data: narrow, dims: shape }}];
        const outputs = await Promise.all(forms.map((ids) => model.run({{ ids }})));
        const refused = (inputs) => model.run(inputs).catch((error) => [error.kind, error.message]);
        const errors = await Promise.all([{", ".join(REFUSED)}].map(refused));
        const stats = model.stats();
        model.resetStats();
        const reset = model.stats();
        await Promise.all([model.dispose(), model.dispose()]);
        return [outputs, errors, stats, reset, await refused({{ ids: [ids] }})];
    """)
    for output in outputs:
        np.testing.assert_allclose(output["hidden"], EXPECTED, atol=1e-4)
    for (kind, message), expected in zip(errors, REFUSED.values(), strict=True):
        assert expected in message and kind == "input"
    assert (stats["runs"], stats["failures"]) == (3, len(REFUSED)) and stats["minMs"] <= stats["medianMs"] <= stats[
        "maxMs"
    ]
    assert (reset["runs"], reset["meanMs"], reset["loadMs"]) == (0, None, stats["loadMs"])
    assert "disposed" in disposed[1]


@pytest.mark.parametrize("backend", ["wasm", "webgpu"])
def test_it_runs_in_a_worker(app, backend):
    script = f"""
        import {{ load }} from "./index.js";
        const model = await load({{ backend: "{backend}", threads: 2 }});
        postMessage(await model.run({{ ids: [[3, 1, 4, 1, 5]] }}));
    """
    app.replace("worker.js", script.encode())
    outputs = app("""
        const worker = new Worker(`${root}/worker.js`, { type: "module" });
        const answer = new Promise((onmessage, onerror) => Object.assign(worker, { onmessage, onerror }));
        return (await answer.finally(() => worker.terminate())).data;
    """)
    np.testing.assert_allclose(outputs["hidden"], EXPECTED, atol=1e-4)


@pytest.mark.parametrize("backend", ["wasm", "webgpu"])
def test_a_thousand_runs_leak_nothing(app, backend):
    early, late = app(f"""
        const model = await app.load({{ backend: "{backend}", threads: 1 }});
        const after = async (runs) => {{
            for (let i = 0; i < runs; i++) await model.run({{ ids: [Array(1 + (i % 4)).fill(7)] }});
            await gc({{ type: "major", execution: "async" }});
            await gc({{ type: "major", execution: "async" }});
            return [performance.memory.usedJSHeapSize, model.stats().memoryBytes];
        }};
        return [await after(100), await after(1000).finally(() => model.dispose())];
    """)
    assert late[1] == early[1] and late[0] - early[0] < 1000 * 4 * WIDTH  # the bytes of the smallest output


@contextmanager
def static_server(folder, headers):
    class Handler(SimpleHTTPRequestHandler):
        def end_headers(self):
            for header in headers.items():
                self.send_header(*header)
            super().end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


@pytest.fixture(scope="module")
def phone_sized():
    """A browser with none of palmtop's flags."""
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium_path()) as chromium:
        context = chromium.new_context(viewport={"width": 360, "height": 740})
        context.set_default_timeout(180_000)
        yield context


RUN = """async () => {
    const model = await (await import("./index.js")).load({ threads: 2 });
    const { hidden } = await model.run({ ids: [[3, 1, 4, 1, 5]] });
    return [[...hidden.data], model.details().threads, model.warnings.join()];
}"""


@pytest.mark.parametrize("headers", [ISOLATION, {}], ids=["isolated", "plain"])
def test_a_static_server_will_do_and_then_none(phone_sized, folder, headers):
    with phone_sized.new_page() as page:
        with static_server(folder, headers) as address:
            page.goto(address)
            page.wait_for_function("navigator.serviceWorker.controller")
            online = values, threads, warning = page.evaluate(RUN)
        np.testing.assert_allclose(values, EXPECTED.ravel(), atol=1e-4)
        assert (threads, [name in warning for name in ISOLATION]) == ("2" if headers else "1", [not headers] * 2)
        page.reload()
        assert page.evaluate(RUN) == list(online)


@pytest.mark.parametrize(("end", "reason"), [(b"", "shorter"), (b"damaged!", "its contents are not those")])
def test_damaged_weights_are_not_kept_once_the_server_has_them_whole(phone_sized, folder, tmp_path, end, reason):
    site = shutil.copytree(folder, tmp_path / "site")
    (weights,) = site.glob("wasm/weights.*.bin")
    whole = weights.read_bytes()
    weights.write_bytes(whole[:-8] + end)
    with phone_sized.new_page() as page, static_server(site, {"Cache-Control": "max-age=86400"}) as address:
        page.goto(address)
        page.wait_for_function("navigator.serviceWorker.controller")
        assert reason in page.evaluate(f"({RUN})().catch(String)")
        weights.write_bytes(whole)
        page.reload()
        np.testing.assert_allclose(page.evaluate(RUN)[0], EXPECTED.ravel(), atol=1e-4)


def test_the_page_saves_a_report_that_palmtop_reads(phone_sized, folder, tmp_path):
    with phone_sized.new_page() as page, static_server(folder, {}) as address:
        page.goto(address)
        page.get_by_label("Runs").fill("25")
        page.get_by_role("button", name="Measure").click()
        with page.expect_download() as download:
            page.get_by_role("link", name="Save the report").click()
        shutil.copyfile(download.value.path(), saved := tmp_path / "phone.json")
        assert TITLE in page.inner_text("h1") and page.evaluate("document.documentElement.scrollWidth") == 360
    report = read_report(saved)
    assert (report.config.backend, report.measured_on.platform, len(report.latencies_ms)) == ("wasm", "web", 25)
    assert report.p95_latency_ms == pytest.approx(np.percentile(report.latencies_ms, 95)) and report.min_latency_ms > 0
    assert "Chrom" in summary(report).plain.splitlines()[0]
    palmtop.report(saved, output=tmp_path / "phone.html")
    assert palmtop.compare(saved, saved).verdict == "cannot tell"
