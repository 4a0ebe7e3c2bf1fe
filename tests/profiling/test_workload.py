from dataclasses import replace

import numpy as np
import pytest
from profiling_fakes import spec
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from palmtop import InputError, SettingsError
from palmtop.graph import symbol
from palmtop.inputs.dataset import Dataset
from palmtop.inputs.samples import sample_texts
from palmtop.inputs.sizes import BATCH, LENGTH, Interface
from palmtop.inputs.workload import make_workload
from palmtop.options import AskedSizes, parse_shapes

CLS, SEP, UNKNOWN, RED, GREEN = range(1, 6)
IMAGE = Interface([spec("image", ("n", 3, "height", "width"), "float32")], {})
ROWS = Interface([spec("x", ("batch", 4), "float32")], {})


def tokenizer():
    words = Tokenizer(models.WordLevel({"[UNK]": UNKNOWN, "red": RED, "green": GREEN}, unk_token="[UNK]"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    specials = [("[CLS]", CLS), ("[SEP]", SEP)]
    words.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", special_tokens=specials)
    return words


def encoder(shape=("batch", "sequence"), longest=512):
    inputs = [
        spec("input_ids", shape, table_rows=7),
        spec("attention_mask", shape, "int32"),
        spec("token_type_ids", shape, table_rows=2),
    ]
    return Interface(inputs, {"sequence": (1, longest)})


def workload(interface, given=None, load_tokenizer=tokenizer, batch_size=None, seq_length=None, shape=None):
    asked = AskedSizes(batch_size, seq_length, parse_shapes(shape)).checked()
    return make_workload(interface, asked, given, load_tokenizer, lambda: None)


def test_the_built_in_texts_are_distinct_and_run_from_one_word_to_over_512():
    words = [len(text.split()) for text in set(sample_texts())]
    assert len(words) == len(sample_texts()) >= 48
    assert words.count(1) >= 10 and max(words) > 512


@pytest.mark.parametrize("length", [3, 128, 5000])
def test_timed_text_is_real_tokens_to_the_last(length):
    (feed,) = workload(encoder(longest=None), batch_size=3, seq_length=length).timed
    ids = feed["input_ids"]
    assert ids.shape == (3, length) and feed["attention_mask"].all() and feed["attention_mask"].dtype == np.int32
    assert (ids[:, 0] == CLS).all() and (ids[:, 1:-1] >= UNKNOWN).all() and (ids[:, -1] == SEP).all()


def test_agreement_gets_every_text_up_to_the_longest_length():
    made = workload(encoder(longest=64))
    lengths = [feed["input_ids"].shape[1] for feed in made.checked]
    assert (made.real, len(lengths), min(lengths), max(lengths)) == (True, len(sample_texts()), 3, 64)
    assert made.timed[0]["input_ids"].shape == (1, 64), "the default length gives way to the model's limit"


def test_a_static_text_model_gets_padded_texts_and_counts_none_twice():
    made = workload(encoder((4, 16)), batch_size=4, seq_length=16)
    masks = np.stack([feed["attention_mask"] for feed in made.checked])
    assert masks.shape[1:] == (4, 16) and masks.any(axis=2).sum() == len(sample_texts())


def test_given_texts_keep_their_lengths_unless_one_is_asked_for():
    given = Dataset("file", ["red", "green red", "green"])
    own = workload(encoder(), given, batch_size=2).timed
    assert own[0]["input_ids"].tolist() == [[CLS, RED, SEP, 0], [CLS, GREEN, RED, SEP]]
    assert own[0]["attention_mask"].tolist() == [[1, 1, 1, 0], [1, 1, 1, 1]]
    assert (encoder().size_in(own, BATCH), encoder().size_in(own, LENGTH)) == (2, None)
    (filled,) = workload(encoder(), given, seq_length=7).timed
    assert filled["input_ids"].tolist() == [[CLS, RED, GREEN, RED, GREEN, RED, SEP]]


def test_generated_ids_stay_inside_their_tables_and_masks_are_ones():
    made = workload(encoder(), load_tokenizer=lambda: None)
    (feed,) = made.timed
    assert (made.origin, made.real, feed["input_ids"].shape) == ("generated", False, (1, 128))
    assert set(feed["input_ids"].flat) == set(range(7)) and set(feed["token_type_ids"].flat) == {0, 1}
    assert feed["attention_mask"].all()


def test_a_symbols_name_outranks_its_place():
    interface = Interface([spec("x", ("seq_len", "batch", 8), "float32")], {})
    assert workload(interface, batch_size=2).timed[0]["x"].shape == (128, 2, 8)


def test_a_decoder_is_asked_for_its_past_and_not_for_what_follows_from_it():
    inputs = [spec("ids", (1, "seq")), spec("mask", (1, "total")), spec("keys", (1, 2, "past", 8), "float32")]
    decoder = Interface(inputs, {}, {"total": symbol("past") + symbol("seq")})
    with pytest.raises(SettingsError, match="--shape keys=1x2x<past>x8"):
        workload(decoder)
    assert decoder.shapes(AskedSizes(None, 1, {"keys": (1, 2, 30, 8)}))["mask"] == (1, 31)


def test_one_shape_sets_the_symbols_of_other_inputs():
    assert workload(encoder(), shape="input_ids=2x9").timed[0]["attention_mask"].shape == (2, 9)
    assert workload(IMAGE, shape={"image": (2, 3, 8, 6)}).timed[0]["image"].shape == (2, 3, 8, 6)


@pytest.mark.parametrize(
    ("interface", "flags", "message"),
    [
        (encoder(), {"seq_length": 513}, "at most 512"),
        (encoder(), {"shape": "input_ids=1x513"}, "at most 512"),
        (encoder(), {"seq_length": 8, "shape": "input_ids=1x9"}, "--seq-length 8 cannot apply"),
        (encoder(), {"shape": ["input_ids=1x9", "attention_mask=1x8"]}, "does not fit"),
        (encoder((1, 16)), {"batch_size": 2}, "--batch-size 2 cannot apply.*input_ids=1x16"),
        (encoder((1, 16)), {"seq_length": 128}, "--seq-length 128 cannot apply"),
        (ROWS, {"seq_length": 4}, "--seq-length 4 cannot apply"),
        (ROWS, {"shape": "x=1x5"}, "takes x=<batch>x4"),
        (ROWS, {"shape": "y=1x4"}, "takes x=<batch>x4"),
        (ROWS, {"shape": "x=1,4"}, "such as"),
        (ROWS, {"batch_size": 0}, "1 or more"),
        (ROWS, {"batch_size": 2, "given": Dataset([{"x": np.zeros((3, 4))}])}, "--inputs gives another"),
        (IMAGE, {}, "--shape image=1x3x<height>x<width>"),
    ],
)
def test_a_flag_that_cannot_apply_is_refused(interface, flags, message):
    with pytest.raises(SettingsError, match=message):
        workload(interface, **flags)


def test_texts_need_a_text_model_with_a_tokenizer():
    given = Dataset("file", ["red"])
    with pytest.raises(InputError, match="does not take text"):
        workload(ROWS, given)
    with pytest.raises(InputError, match="has no tokenizer"):
        workload(encoder(), given, load_tokenizer=lambda: None)


@pytest.mark.parametrize(("shape", "timed"), [((40, 4), [(40, 4)]), ((20, 2, 4), [(2, 4)] * 20)])
def test_an_npz_is_one_batch_or_a_stack_of_them_and_each_row_is_checked(tmp_path, shape, timed):
    values = np.arange(160.0).reshape(shape)
    np.savez(tmp_path / "inputs.npz", x=values)
    made = workload(ROWS, Dataset(tmp_path / "inputs.npz"))
    assert [feed["x"].shape for feed in made.timed] == timed
    np.testing.assert_array_equal([feed["x"] for feed in made.checked], values.reshape(40, 1, 4))


def test_many_large_inputs_are_not_all_held_by_the_timed_process():
    made = workload(IMAGE, Dataset([{"image": np.full((1, 3, 512, 512), n, np.float32)} for n in range(30)]))
    assert (len(made.timed), len(made.checked)) == (1, 30)


@pytest.mark.parametrize("content", ["thé\nb, c", "\ufeffthé\r\nb, c\r\n", "\n thé \r\r\tb, c\n\n"])
def test_text_files_are_read_as_editors_save_them(tmp_path, content):
    (tmp_path / "texts.txt").write_bytes(content.encode())
    assert Dataset(tmp_path / "texts.txt").texts == ["thé", "b, c"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "thé".encode("cp1252"), "Save it as UTF-8"),
        ("a.txt", "tea".encode("utf-16-le"), "Save it as UTF-8"),
        ("a.txt", b" \n", "empty"),
        ("a.npz", b"not a zip", "numpy.savez"),
        ("a.txt", None, "Cannot read"),
    ],
)
def test_an_unreadable_file_gets_its_cause(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        Dataset(tmp_path / name).load()


def test_an_npz_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.array([{}], dtype=object))
    with pytest.raises(InputError, match="of numbers"):
        Dataset(tmp_path / "a.npz").load()


@pytest.mark.parametrize("inputs", [[], {"x": [1]}, ["text"], [{"x": [[1], [2, 3]]}]])
def test_other_python_values_are_refused(inputs):
    with pytest.raises(InputError):
        Dataset(inputs).load()


def test_copies_of_an_input_count_once():
    assert len(workload(encoder(), Dataset("texts", ["red", "green"] * 20)).checked) == 2
    rows = np.tile(np.eye(4, dtype=np.float32), (10, 1))
    made = workload(ROWS, Dataset("arrays", [{"x": rows}]))
    assert (len(made.checked), made.timed[0]["x"].shape) == (4, (40, 4))


def test_an_empty_batch_is_not_timed():
    with pytest.raises(InputError, match="holds no inputs"):
        workload(ROWS, Dataset("arrays", [{"x": np.zeros((0, 4))}]))


@pytest.mark.parametrize("size", ["batch_size", "seq_length"])
def test_texts_that_cannot_fit_in_memory_are_never_made(size):
    with pytest.raises(SettingsError, match="do not fit in memory"):
        workload(encoder(longest=None), **{size: 10**12})


@pytest.mark.parametrize("sizes", [5, "2x64"])
def test_a_shape_by_name_must_be_a_sequence_of_sizes(sizes):
    with pytest.raises(SettingsError, match="must be a tuple"):
        parse_shapes({"x": sizes})


def multiple_of(step, name):
    return {name: symbol(name) // step * step}


def test_sizes_that_palmtop_chooses_meet_the_models_requirements():
    text = replace(encoder(longest=200), requirements=multiple_of(48, "sequence"))
    made = workload(text)
    assert made.timed[0]["input_ids"].shape == (1, 144)
    assert {feed["input_ids"].shape[1] for feed in made.checked} == {48, 96, 144, 192}
    with pytest.raises(SettingsError, match="a multiple of 48, such as 144"):
        workload(text, seq_length=100)

    image = replace(IMAGE, requirements=multiple_of(32, "height") | multiple_of(2, "n"))
    assert image.shapes(AskedSizes(None, None, {}), {"height": 200, "width": 200}) == {"image": (2, 3, 224, 200)}


def test_a_size_that_follows_from_others_is_worked_out():
    inputs = [spec("ids", (1, "length")), spec("cache", (1, 2, "past", 4), "float32"), spec("mask", (1, "total"))]
    decoder = Interface(inputs, {}, {"total": symbol("past") + symbol("length")})
    assert workload(decoder, seq_length=3, shape="cache=1x2x7x4").timed[0]["mask"].shape == (1, 10)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf_16_is_named(tmp_path, encoding):
    (tmp_path / "texts.txt").write_text("red\r\ngreen\r\n", encoding)
    with pytest.raises(InputError, match=r"write UTF-16\. Save it as UTF-8"):
        Dataset(tmp_path / "texts.txt").load()
