"""Image checkpoints, run by the interpreter, against transformers and timm."""

import json

import numpy as np
import pytest
from checkpoints import reference_outputs, save_image_checkpoint, save_timm_checkpoint

from benchmarks.timm_import import import_timm
from palmtop import ModelError, UnsupportedError, importers
from palmtop.graph import interpret
from palmtop.importers.families import TIMM_FAMILIES

pytestmark = pytest.mark.models


def assert_matches(source, model, *shapes):
    graph = importers.load(source).graph
    for shape in shapes:
        inputs = {"pixel_values": np.random.default_rng(0).standard_normal(shape, np.float32)}
        outputs, expected = interpret(graph, inputs), answers(model, inputs)
        assert list(outputs) == list(expected)
        for name, output in outputs.items():
            tolerance = 1e-4 * expected[name].std()
            np.testing.assert_allclose(output, expected[name], atol=tolerance, rtol=1e-4, strict=True, err_msg=name)


def answers(model, inputs):
    import torch

    if not hasattr(model, "pretrained_cfg"):
        return reference_outputs(model, inputs)
    with torch.no_grad():
        return {"logits" if model.num_classes else "pooler_output": model(torch.tensor(inputs["pixel_values"])).numpy()}


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("head", ["", "ForImageClassification"])
@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({}, (2, 3, 16, 16)),
        ({"image_size": [13, 22], "patch_size": [4, 5], "num_channels": 1, "hidden_act": "relu"}, (1, 1, 13, 22)),
    ],
)
def test_vit(tmp_path, head, options, shape):
    assert_matches(tmp_path, save_image_checkpoint(tmp_path, "vit", head, **options), shape)


@pytest.mark.parametrize("head", ["", "ForImageClassification"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"layer_type": "basic", "hidden_act": "silu", "embedding_size": 16},
        {"downsample_in_first_stage": True, "downsample_in_bottleneck": True, "hidden_act": "gelu"},
    ],
)
def test_resnet_at_any_size(tmp_path, head, options):
    model = save_image_checkpoint(tmp_path, "resnet", head, **options)
    assert_matches(tmp_path, model, (2, 3, 37, 24), (1, 3, 1, 1))


@pytest.mark.parametrize("architecture", TIMM_FAMILIES)
def test_every_timm_architecture(tmp_path, architecture):
    slim = {"channels": (4, 8, 8, 16)} if "resnet" in architecture else {}
    model = save_timm_checkpoint(tmp_path, architecture, num_classes=7, **slim)
    edit_config(tmp_path, model_args={})  # A full ResNet takes seconds to save, and the widths come from the weights.
    assert_matches(tmp_path, model, (2, 3, 67, 40))


def test_a_grey_timm_model_without_a_classifier(tmp_path):
    model = save_timm_checkpoint(tmp_path, "mobilenetv3_small_050", in_chans=1, num_classes=0, drop_rate=0.2)
    assert_matches(tmp_path, model, (1, 1, 32, 32), (1, 1, 1, 1))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architecture": "resnet50d"}, 'architecture to "resnet50d"'),
        ({"global_pool": "max"}, 'global_pool to "max"'),
        ({"model_args": {"act_layer": "gelu"}}, 'model_args.act_layer to "gelu"'),
    ],
)
def test_what_would_change_a_timm_model_is_refused(tmp_path, changes, message):
    save_timm_checkpoint(tmp_path, "mobilenetv3_small_050")
    edit_config(tmp_path, **changes)
    with pytest.raises(UnsupportedError, match=message):
        importers.load(tmp_path)


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("resnet", {"depths": [1, 1, 1]}, "depths must be 2 whole numbers"),
        ("resnet", {"hidden_sizes": [16, 32]}, "config.json implies"),
        ("vit", {"image_size": 32}, "config.json implies"),
        ("vit", {"patch_size": "4"}, "patch_size must be"),
    ],
)
def test_a_wrong_configuration_is_named(tmp_path, family, changes, message):
    save_image_checkpoint(tmp_path, family)
    edit_config(tmp_path, **changes)
    with pytest.raises(ModelError, match=message):
        importers.load(tmp_path)


@pytest.mark.parametrize("family", ["vit", "resnet"])
def test_an_empty_batch(tmp_path, family):
    save_image_checkpoint(tmp_path, family, "ForImageClassification")
    outputs = interpret(importers.load(tmp_path).graph, {"pixel_values": np.zeros((0, 3, 16, 16), np.float32)})
    assert outputs["logits"].shape == (0, 5)


@pytest.mark.parametrize(
    "name", ["google/vit-base-patch16-224", "microsoft/resnet-50", "timm/mobilenetv3_small_100.lamb_in1k"]
)
def test_published_checkpoints(name):
    import transformers

    if name.startswith("timm/"):
        model = import_timm().create_model(f"hf-hub:{name}", pretrained=True)
    else:
        model = transformers.AutoModelForImageClassification.from_pretrained(name)
    assert_matches(name, model.eval(), (1, 3, 224, 224))
