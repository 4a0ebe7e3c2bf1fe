"""The run contract: Python, C and JavaScript give the same verdict on the same inputs."""

import json

import numpy as np
import pytest
from exports import ApiError, CModel

from palmtop.backends.compilation import build_graph, compile_graph
from palmtop.backends.guards import guard_lookup
from palmtop.backends.lookups import lookup_names
from palmtop.backends.native.platforms import PLATFORMS
from palmtop.backends.settings import Settings
from palmtop.backends.signature import IndexCheck, Signature
from palmtop.backends.size_table import SizeTable, restore_dims
from palmtop.backends.web.browser.executable import serve_build
from palmtop.errors import InputError
from palmtop.exporting.library import build_library
from palmtop.graph import FLOAT32, INT64, Graph, Input, constant, dims, ops, symbol
from palmtop.size_steps import FUNCTIONS, evaluate_sizes

BATCH, LENGTH, WIDTH, TOTAL = symbol("batch"), symbol("length", max=6), symbol("width"), symbol("total")
TABLE = constant(np.arange(10).reshape(5, 2), FLOAT32)
SIZES = {
    "cropped": WIDTH - 8,
    "quotient": (LENGTH - WIDTH) // (LENGTH + 1) + WIDTH,
    "remainder": dims.remainder(LENGTH - WIDTH, LENGTH + 2),
    "scaled": dims.scaled(WIDTH, float(np.float32(0.7))),
    "clamped": dims.maximum(dims.minimum(LENGTH * LENGTH, WIDTH), BATCH),
}
"""Between them they use every function, and divide negative numbers, which the languages round differently."""


def contract_graph():
    ids = Input("ids", INT64, (BATCH, LENGTH))()
    mask = Input("mask", np.dtype(np.uint8), (BATCH, LENGTH), default=1)()
    image = Input("image", FLOAT32, (3, WIDTH))()
    joined = Input("joined", FLOAT32, (TOTAL,))()
    outputs = {"rows": ops.Gather()(TABLE, ids)} | {name: ops.Iota(dim)() for name, dim in SIZES.items()}
    return Graph((ids, mask, image, joined), outputs, {"width": WIDTH // 4 * 4, "total": LENGTH + WIDTH})


def feed(length=3, width=12, **changes):
    """Valid inputs, but for `changes`. An input that is None is left out."""
    inputs = {"ids": np.ones((2, length), np.int64), "image": floats(3, width), "joined": floats(length + width)}
    return {name: array for name, array in (inputs | changes).items() if array is not None}


def floats(*shape):
    return np.zeros(shape, np.float32)


TAKES = (
    "The model takes: ids (int64, [batch, length]), mask (uint8, [batch, length]), image (float32, [3, width]), "
    "joined (float32, [total])."
)
OUTSIDE = "but the table has rows 0 to 4. Check that the inputs were made for this model, with its own tokenizer."
BAD_INPUTS = [
    (feed(typo=floats(1)), f"The model has no input called 'typo'. {TAKES}"),
    (feed(image=None), f"The input image is missing. {TAKES}"),
    (feed(image=floats(3)), "image has shape [3], but the model takes image (float32, [3, width])."),
    (feed(image=floats(4, 12)), "image has shape [4, 12], but the model takes image (float32, [3, width])."),
    (feed(length=0), "ids has a length of 0, but the model takes at least 1."),
    (feed(length=7), "ids has a length of 7, but the model takes at most 6. Truncate or split the input."),
    (feed(mask=np.ones((2, 9), np.uint8)), "mask has a length of 9, but it is already 3. Make them equal."),
    (feed(width=13), "The inputs have a width of 13, but the model takes a multiple of 4. Pad or crop them."),
    (
        feed(joined=floats(2)),
        "The inputs have a total of 2, but the model takes length + width, which is 15. Pad or crop them.",
    ),
    (feed(width=4), "The inputs are too small to give cropped."),
    (feed(ids=floats(2, 3)), "but the model takes int64. Convert it."),  # each language has its own name for the type
    (feed(mask=np.full((2, 3), 256)), "mask holds 256, which does not fit the model's uint8."),
    (feed(mask=np.full((2, 3), -1, np.int8)), "mask holds -1, which does not fit the model's uint8."),
    (feed(ids=np.full((2, 3), 2**63, np.uint64)), f"ids holds {2**63}, which does not fit the model's int64."),
    (feed(ids=np.full((2, 3), 5)), f"ids holds 5, {OUTSIDE}"),
    (feed(ids=np.full((2, 3), -1)), f"ids holds -1, {OUTSIDE}"),
    (feed(ids=np.full((2, 3), 2**40)), f"ids holds {2**40}, {OUTSIDE}"),
]


def shapes_or_message(model, error_type):
    def run(inputs):
        try:
            return {name: list(array.shape) for name, array in model.run(inputs).items()}
        except error_type as error:
            return str(error)

    return run


@pytest.fixture(scope="module", params=["python", "c", "javascript"])
def verdict(request, tmp_path_factory):
    """A function that runs the model in one language, and returns the outputs' shapes or the error's message."""
    graph = contract_graph()
    if request.param == "python":
        with compile_graph(graph, Settings(threads=1)) as model:
            yield shapes_or_message(model, InputError)
    elif request.param == "c":
        library = build_library(graph, Settings(threads=1), PLATFORMS["linux-x64"], tmp_path_factory.mktemp("c"))
        with CModel(library) as model:
            yield shapes_or_message(model, ApiError)
    else:
        page = request.getfixturevalue("browser")
        build = serve_build(page, "contract", build_graph(graph, Settings("wasm")), "wasm", {"threads": 1})
        yield lambda inputs: page.evaluate(RUN_IN_PAGE, *build, inputs)
        page.withdraw("contract")


RUN_IN_PAGE = """async (signature, build, inputs) => {
    const { openModel } = await import("./runtime/model.js");
    const model = await openModel(signature, build);
    try {
        const outputs = Object.entries(await model.run(inputs));
        return Object.fromEntries(outputs.map(([name, { shape }]) => [name, shape]));
    } catch (error) {
        if (error.kind !== "input") throw error;
        return error.message;
    } finally {
        await model.dispose();
    }
}"""


@pytest.mark.slow
@pytest.mark.parametrize(("inputs", "message"), BAD_INPUTS, ids=range(len(BAD_INPUTS)))
def test_every_language_refuses_a_bad_input_in_the_same_words(verdict, inputs, message):
    assert verdict(inputs).endswith(message)


@pytest.mark.slow
@pytest.mark.parametrize(("length", "width"), [(1, 8), (3, 12), (5, 20), (6, 40)])
def test_every_language_finds_the_same_output_shapes(verdict, length, width):
    symbols = {"batch": 2, "length": length, "width": width}
    expected = {"rows": [2, length, 2]} | {name: [dims.evaluate(dim, symbols)] for name, dim in SIZES.items()}
    assert verdict(feed(length, width)) == expected


def test_a_stored_signature_comes_back_whole():
    signature = Signature.of(contract_graph())
    assert {kind for kind, _, _ in signature.sizes} == {"number", "symbol", *FUNCTIONS}
    assert Signature.from_json(json.loads(json.dumps(signature.to_json()))) == signature


def test_stored_sizes_keep_their_values():
    table = SizeTable()
    indices = [table.size(dim) for dim in SIZES.values()]
    symbols = {"batch": 2, "length": 5, "width": 23}
    results = evaluate_sizes(table.steps, [symbols[name] for name in table.symbols])
    restored = restore_dims(table.steps, table.symbols)
    for index, dim in zip(indices, SIZES.values(), strict=True):
        assert results[index] == dims.evaluate(restored[index], symbols) == dims.evaluate(dim, symbols)


@pytest.mark.parametrize(
    ("view", "is_checked", "is_in_order"),
    [
        (ops.Reshape((6,)), True, True),
        (ops.Transpose((1, 0)), True, False),
        (ops.Slice(0, 0, 1), False, False),
        (ops.Cast(np.dtype(np.int8)), False, False),
    ],
)
def test_an_input_is_traced_to_its_table(view, is_checked, is_in_order):
    ids = Input("ids", np.dtype(np.int32), (2, 3))()
    gather = ops.Gather(wraps=True)(TABLE, ops.Cast(INT64)(view(ids)), name="embedding")
    signature = Signature.of(Graph((ids,), {"y": gather}))
    assert signature.inputs[0].table_rows == 5
    assert lookup_names(gather) == ("ids", "embedding")
    assert signature.index_checks == ((IndexCheck(0, "embedding", -5, 5),) if is_checked else ())
    assert (guard_lookup(gather)[0] is ids) == is_in_order
