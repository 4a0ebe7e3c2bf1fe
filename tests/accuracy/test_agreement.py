import math

import numpy as np
import pytest

from palmtop.accuracy.agreement import Agreement
from palmtop.profiling.agreement import measure_agreement


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def compare(outputs, references, name="hidden", masks=None, real=True):
    inputs = [{} for _ in outputs] if masks is None else [{"attention_mask": mask} for mask in masks]
    return measure_agreement(inputs, [{name: y} for y in outputs], [{name: y} for y in references], real)


def test_small_noise_gives_the_pearson_correlation():
    reference = normal(1, 50, 400)
    output = reference + 0.03 * normal(1, 50, 400, seed=1)
    pearson = np.corrcoef(output.ravel(), reference.ravel())[0, 1]
    assert compare([output], [reference]).mean == pytest.approx(pearson, abs=1e-5)


def test_a_wrong_scale_or_offset_is_not_forgiven():
    reference = np.tile([-1.0, 1.0], 50)
    assert compare([reference * 1.2], [reference]).mean == pytest.approx(1 - 0.2**2 / 2)
    assert compare([reference + 0.5], [reference]).mean == pytest.approx(1 - 0.5**2 / 2)


def test_the_gate_needs_thirty_real_inputs():
    references = list(normal(30, 1, 64))
    assert compare(references, references).passes_gate
    assert "had 29" in compare(references[1:], references[1:]).failures[0]
    generated = compare(references, references, real=False)
    assert (generated.mean, generated.real_inputs, generated.passes_gate) == (1, False, False)


@pytest.mark.parametrize(
    ("offsets", "failure"),
    [([0.04] * 30, None), ([0.05] * 30, "mean"), ([0.14] + [0] * 29, None), ([0.15] + [0] * 29, "worst")],
)
def test_the_gate_bounds_the_mean_and_the_worst(offsets, failure):
    references = [np.tile([-sign, sign], 50) for sign in (-1.0, 1.0) * 15]
    agreement = compare([y + offset for y, offset in zip(references, offsets, strict=True)], references)
    assert agreement.passes_gate == (failure is None)
    assert [text.split()[2] for text in agreement.failures] == ([failure] if failure else [])


def test_every_output_must_pass():
    references = [{"good": values, "bad": values} for values in normal(30, 64)]
    outputs = [{"good": given["good"], "bad": given["bad"] * 2} for given in references]
    agreement = measure_agreement([{}] * 30, outputs, references, real=True)
    assert agreement.outputs["good"].worst == 1
    assert agreement.mean == agreement.outputs["bad"].mean < 0.6
    assert not agreement.passes_gate


def test_padding_is_left_out_and_each_row_is_an_input():
    mask = np.array([[1, 1, 1, 0], [0, 0, 1, 1], [0, 0, 0, 0]])
    reference = normal(3, 4, 32)
    output = np.where(mask[..., None], reference, np.nan)
    output[1, 2:] += 0.1
    agreement = compare([output], [reference], masks=[mask])
    assert agreement.num_inputs == 2
    assert agreement.outputs["hidden"].per_input == pytest.approx([1, 1 - 0.01 / (2 * reference[1, 2:].var())])


def test_an_output_without_tokens_is_not_masked_when_one_length_happens_to_match():
    masks = [np.array([[1, 0]]), np.array([[1, 1, 1]])]
    references = [np.array([[1.0, -1.0]])] * 2
    assert compare([np.array([[1.0, -3.0]]), references[1]], references, masks=masks).worst == 0


def test_a_few_values_take_their_variance_over_all_inputs():
    references = [np.array([[score]]) for score in np.tile([-2.0, 2.0], 15)]
    agreement = compare([score + 0.02 for score in references], references)
    assert agreement.worst == pytest.approx(1 - 0.02**2 / 8)
    assert agreement.passes_gate


@pytest.mark.parametrize(("gap", "changes"), [(0.1, 0), (0.8, 1)])
def test_the_top_class_may_change_only_at_a_near_tie(gap, changes):
    references = [np.array([[5.0, -5.0]])] * 29 + [np.array([[gap, 0.0]])]
    agreement = compare([*references[:29], np.array([[gap / 2 - 0.01, gap / 2]])], references, name="output")
    assert agreement.worst > 0.99
    assert agreement.outputs["output"].top_class_changes == changes
    assert agreement.passes_gate == (changes == 0)


def test_wide_outputs_are_class_scores_only_by_name():
    reference = normal(1, 1000)
    assert compare([-reference], [reference], name="logits").outputs["logits"].top_class_changes == 1
    assert compare([-reference], [reference], name="embedding").outputs["embedding"].top_class_changes is None


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_value_that_is_not_finite_never_passes_and_survives_json(poison):
    references = normal(30, 64)
    outputs = references.copy()
    outputs[17, 3] = poison
    agreement = Agreement.model_validate_json(compare(list(outputs), list(references)).model_dump_json())
    assert math.isnan(agreement.mean) and math.isnan(agreement.worst)
    assert agreement.failures == ["hidden is not finite"]


def test_equal_infinities_agree_and_equal_nans_do_not():
    values = normal(30, 64)
    values[:, 0] = -np.inf
    assert compare(list(values), list(values)).passes_gate
    values[0, 0] = np.nan
    assert not compare(list(values), list(values)).passes_gate


def test_a_constant_output_agrees_only_with_itself():
    assert compare([np.zeros(40)], [np.zeros(40)]).worst == 1
    assert compare([np.ones(40)], [np.zeros(40)]).worst == 0


def test_shapes_are_never_broadcast():
    with pytest.raises(ValueError, match="shape"):
        compare([np.zeros((1, 4))], [np.zeros((3, 4))])
