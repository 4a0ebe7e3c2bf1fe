"""No part of an output can hide from the gate behind another's scale or offset."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from palmtop.accuracy.gate import Criteria, Gate
from palmtop.profiling.agreement import measure_agreement

INPUTS = 30
SPOILERS = {
    "zeroed": lambda values, random: 0 * values,
    "shuffled": lambda values, random: random.permuted(values, axis=0),
    "halved about its mean": lambda values, random: (values + values.mean()) / 2,
    "moved": lambda values, random: values + values.std() / 2,
    "noisy": lambda values, random: values + values.std() / 2 * random.normal(size=values.shape),
}


def gate(outputs, references, name="y"):
    sides = ([{name: y} for y in side] for side in (outputs, references))
    return measure_agreement([{}] * len(references), *sides, real=True)


def noisy(values, deviation, seed=1):
    return values + deviation * np.random.default_rng(seed).normal(size=values.shape)


@st.composite
def uneven_outputs(draw):
    """Outputs for all inputs, an axis of that array, and the scale of each slice along it."""
    shape = draw(st.lists(st.integers(2, 12), min_size=1, max_size=3))
    axis = 2 + draw(st.integers(0, len(shape) - 1))
    along = [-1 if other == axis else 1 for other in range(2 + len(shape))]
    each = {"min_size": shape[axis - 2], "max_size": shape[axis - 2]}
    scales = 10.0 ** np.reshape(draw(st.lists(st.integers(-6, 6), **each)), along)
    offsets = np.reshape(draw(st.lists(st.sampled_from([0, 0, 3, -20, 1e3, -1e4]), **each)), along)
    values = np.random.default_rng(draw(st.integers(0, 99))).normal(size=(INPUTS, 1, *shape))
    return (values + offsets) * scales, axis, scales


@settings(derandomize=True, deadline=None, max_examples=150)
@given(uneven_outputs(), st.sampled_from(sorted(SPOILERS)), st.data())
def test_spoiling_any_slice_fails_whatever_the_others_hold(case, spoiler, data):
    references, axis, scales = case
    outputs = noisy(references, 0.002 * scales)
    assert not any(" has " in failure for failure in gate(outputs, references).failures)
    spoiled = (*[slice(None)] * axis, data.draw(st.integers(0, references.shape[axis] - 1)))
    outputs[spoiled] = SPOILERS[spoiler](references[spoiled], np.random.default_rng(0))
    assert any(" has " in failure for failure in gate(outputs, references).failures)


def detections(classes):
    random = np.random.default_rng(0)
    boxes, scores = random.uniform(0, 640, (INPUTS, 1, 4, 300)), random.beta(0.2, 3, (INPUTS, 1, classes, 300))
    return np.concatenate([boxes, scores], axis=2)


@pytest.mark.parametrize(("classes", "part"), [(20, "y[:, 4:24]"), (1, "y[:, 4]")])
def test_a_detectors_scores_are_judged_as_if_they_stood_alone(classes, part):
    references = detections(classes)
    outputs = references.copy()
    outputs[:, :, 4:] = noisy(references[:, :, 4:], 0.007)
    together, alone = gate(outputs, references), gate(outputs[:, :, 4:], references[:, :, 4:])
    assert together.mean == pytest.approx(alone.mean) and 0.997 < alone.mean < 0.999
    assert together.failures[0].startswith(f"{part} has mean")


def test_the_scores_of_one_input_cannot_hide_among_the_others():
    references = detections(20)
    outputs = references.copy()
    outputs[7, :, 4:] *= 0.8
    assert [failure.split(" 0.")[0] for failure in gate(outputs, references).failures] == ["y[:, 4:24] has worst"]


def masks():
    classes, random = np.arange(100), np.random.default_rng(0)
    return {
        "one": classes == 0,
        "most": classes < 70,
        "other ones for each input": random.random((INPUTS, 1, 100)) < 0.3,
    }


@pytest.mark.parametrize("masked", masks())
@pytest.mark.parametrize("fill", [-100, -1e4, -1e9, np.finfo(np.float32).min, -np.inf])
@pytest.mark.parametrize(("deviation", "passes"), [(0.01, True), (0.055, False)])
def test_the_verdict_does_not_depend_on_masked_classes(masked, fill, deviation, passes):
    references = np.random.default_rng(2).normal(size=(INPUTS, 1, 100))
    mask = np.where(masks()[masked], fill, 0)
    sides = (np.float32(side + mask) for side in (noisy(references, deviation), references))
    assert gate(*sides, name="logits").passes_gate == passes


def test_a_masked_class_does_not_make_every_change_a_near_tie():
    references = np.random.default_rng(0).normal(size=(INPUTS, 1, 5000)) - 1e4 * (np.arange(5000) == 0)
    references[4, 0, 1:3] = [6, 5.8]
    outputs = references.copy()
    outputs[4, 0, 1:3] = [5.89, 5.91]
    assert gate(outputs, references, "logits").failures == ["logits changes its top class 1 time"]


def test_an_error_in_every_channel_cannot_hide_behind_their_offsets():
    random = np.random.default_rng(0)
    references = random.normal(size=(INPUTS, 1, 200)) + np.linspace(100, 500, 200)
    assert gate(noisy(references, 0.12), references).failures[0].startswith("y[:, i] has median")


@pytest.mark.parametrize("activation", [lambda x: np.maximum(x, 0), np.tanh])
def test_channels_that_an_activation_holds_at_its_limit_do_not_fail_a_close_model(activation):
    random = np.random.default_rng(0)
    sums = random.normal(size=(INPUTS, 1, 2000)) + random.normal(0, 2, 2000)
    assert gate(activation(noisy(sums, 0.02)), activation(sums)).passes_gate


def smooth(shape, axes):
    values = np.random.default_rng(0).normal(size=(INPUTS, *shape))
    for axis in axes:
        values = values + np.roll(values, 1, axis + 1) + np.roll(values, 2, axis + 1)
    return values / values.std()


@pytest.mark.parametrize(
    ("shape", "smooth_axes", "axis"),
    [
        ((1, 3, 32, 32), (), 1),
        ((1, 40, 32, 24), (), 1),
        ((1, 32, 24, 5), (), 3),
        ((1, 16, 16, 16), (2, 3), 1),
        ((1, 16, 16, 16), (1, 2), 3),
        ((1, 10, 1, 1), (), 1),
        ((1, 4, 8, 8, 8), (), 1),
        ((1, 50, 21), (), 2),
        ((1, 21, 50), (2,), 1),
    ],
)
def test_the_top_class_is_sought_along_the_classes(shape, smooth_axes, axis):
    references = smooth(shape, smooth_axes)
    shifted = references + np.random.default_rng(1).normal(size=references.sum(axis + 1, keepdims=True).shape)
    assert gate(shifted, references, "logits").outputs["logits"].top_class_changes == 0
    assert gate(np.roll(references, 1, axis + 1), references, "logits").outputs["logits"].top_class_changes > 0


def test_probabilities_show_their_class_axis_by_their_sum():
    scores = np.exp(smooth((1, 21, 50), ()))
    references = scores / scores.sum(2, keepdims=True)
    assert gate(references * np.linspace(1, 2, 50), references, "probs").outputs["probs"].top_class_changes == 0


def test_a_mask_of_one_channel_has_no_classes():
    references = smooth((1, 1, 32, 32), ())
    assert gate(references, references, "logits").outputs["logits"].top_class_changes is None


def test_a_failure_names_the_class():
    references = np.random.default_rng(0).normal(size=(INPUTS, 1, 200)) - 9 * (np.arange(200) == 1)
    outputs = references - 0.4 * (np.arange(200) == 1)
    criteria = Criteria(load_labels=lambda: ["cat", "dog", *"?" * 198])
    judged = Gate([{}] * INPUTS, [{"logits": y} for y in references], True, criteria)
    assert judged.judge([{"logits": y} for y in outputs]).failures[0].startswith("logits[:, 1] (dog) has agreement")
