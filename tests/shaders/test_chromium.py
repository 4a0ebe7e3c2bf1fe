"""Chromium's compiler is stricter than wgpu's, and a browser's device has only the default limits."""

import pytest
from op_cases import Case, convolutions
from playwright.sync_api import sync_playwright
from shader_checks import rotated_layers
from stand_ins.browser import chromium_path

from palmtop.backends import probes
from palmtop.backends.backend import find_backend
from palmtop.backends.settings import Settings
from palmtop.backends.shaders.compiler import compile_graph
from palmtop.backends.shaders.search import CANDIDATES
from palmtop.backends.shaders.target import ShaderTiles, Target

pytestmark = pytest.mark.slow

COMPLAINTS = """async shaders => {
    const device = await (await navigator.gpu.requestAdapter()).requestDevice({requiredFeatures: ["subgroups"]});
    const complaints = [];
    for (const {name, source, writes} of shaders) {
        device.pushErrorScope("validation");
        const types = ["uniform", ...writes.map(written => written ? "storage" : "read-only-storage")];
        const entries = types.map((type, binding) => ({binding, visibility: GPUShaderStage.COMPUTE, buffer: {type}}));
        const layout = device.createPipelineLayout({bindGroupLayouts: [device.createBindGroupLayout({entries})]});
        const code = (source.includes("subgroup") ? "enable subgroups;" : "") + source;
        const module = device.createShaderModule({code});
        device.createComputePipeline({layout, compute: {module, entryPoint: name}});
        const error = await device.popErrorScope();
        if (error) complaints.push(`${name}: ${error.message}`);
    }
    return complaints;
}"""


def test_the_shaders_that_no_page_runs_compile(tmp_path):
    """`tests/web` runs the op cases in Chromium, with the default tiles and no extension."""
    plain, full = Target("wgsl"), Target("wgsl", subgroups=True, packed_dots=True)
    plans = [(Case().graph(rotated_layers), name, x) for name in ("fp16", "int8", "int4") for x in (plain, full)]
    plans += [(probes.probe_graph(probes.works_for(find_backend("vulkan").probe_plan(Settings()))), "fp32", full)]
    splitting = (tile for tiles in CANDIDATES.values() for tile in tiles if tile.splits > 1)  # use workgroup memory
    plans += [(Case().graph(convolutions), "fp32", plain._replace(tiles=ShaderTiles(x, x, x))) for x in splitting]
    shaders = [
        shader
        for graph, precision, target in plans
        for shader in compile_graph(graph, Settings(precision=precision), target).manifest["plan"]["shaders"]
    ]
    shaders = list({shader["source"]: shader for shader in shaders}.values())
    (tmp_path / "page.html").write_text("")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium_path(), args=["--enable-unsafe-webgpu"]) as chromium,
    ):
        page = chromium.new_context(offline=True).new_page()
        page.goto((tmp_path / "page.html").as_uri(), timeout=180_000)
        assert page.evaluate(COMPLAINTS, [shaders[0] | {"source": "fn broken("}])
        assert page.evaluate(COMPLAINTS, shaders) == []
