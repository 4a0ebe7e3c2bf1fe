"""Photographs, and their preprocessing against transformers and timm."""

import json

import numpy as np
import pytest
from PIL import ExifTags, Image

from benchmarks.timm_import import import_timm
from palmtop import InputError, ModelError, UnsupportedError, importers
from palmtop.importers.photographs import find_photographs, open_photograph

PROCESSORS = ("Beit", "Bit", "CLIP", "ConvNext", "DeiT", "MobileNetV1", "MobileNetV2", "Siglip", "ViT")


def noise(width, height, channels=3):
    return Image.fromarray(np.random.default_rng(0).integers(256, size=(height, width, channels), dtype=np.uint8))


@pytest.fixture(scope="module")
def photographs(tmp_path_factory):
    """Wide, tall and tiny, with margins of every parity."""
    folder = tmp_path_factory.mktemp("photographs")
    for width, height in [(401, 300), (403, 300), (333, 500), (331, 500), (7, 5)]:
        noise(width, height).save(folder / f"{width}.png")
    return find_photographs(folder)


def assert_matches(source, reference, photographs):
    preprocessing = importers.load_preprocessing(source)
    for path in photographs:
        expected = np.asarray(reference(Image.open(path)))
        np.testing.assert_allclose(preprocessing.read(path), expected, atol=2e-6, rtol=1e-6, strict=True)
        assert preprocessing.size in (None, expected.shape[1:])


def from_transformers(kind, source):
    import transformers

    processor = getattr(transformers, f"{kind}ImageProcessorPil").from_pretrained(source)
    return lambda image: np.float32(processor(image)["pixel_values"][0])


@pytest.mark.models
@pytest.mark.parametrize("kind", PROCESSORS)
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"size": 97, "resample": 1, "image_mean": 0.3, "crop_pct": 0.9},
        {"size": {"shortest_edge": 64}, "do_center_crop": True, "crop_size": {"height": 51, "width": 71}},
        {"do_rescale": False, "do_normalize": False, "do_center_crop": False},
    ],
)
def test_transformers_processors(tmp_path, photographs, kind, settings):
    settings = {"image_processor_type": f"{kind}ImageProcessor"} | settings
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    if kind == "ConvNext" and settings.get("do_center_crop"):  # It would crop twice.
        with pytest.raises(UnsupportedError, match="do_center_crop"):
            importers.load_preprocessing(tmp_path)
    else:
        assert_matches(tmp_path, from_transformers(kind, tmp_path), photographs)


@pytest.mark.models
@pytest.mark.parametrize(
    ("name", "kind"), [("google/vit-base-patch16-224", "ViT"), ("microsoft/resnet-50", "ConvNext")]
)
def test_published_processors(photographs, name, kind):
    assert_matches(name, from_transformers(kind, name), photographs)


@pytest.mark.models
@pytest.mark.parametrize(
    "settings",
    [
        {"input_size": [3, 224, 224]},
        {"input_size": [3, 160, 160], "crop_pct": 0.95, "interpolation": "bilinear", "std": [0.5, 0.4, 0.3]},
        {"input_size": [3, 65, 96], "crop_mode": "squash", "crop_pct": 0.9},
    ],
)
def test_timm(tmp_path, photographs, settings):
    (tmp_path / "config.json").write_text(json.dumps({"pretrained_cfg": settings}))
    data = import_timm().data
    assert_matches(tmp_path, data.create_transform(**data.resolve_data_config(pretrained_cfg=settings)), photographs)


@pytest.mark.models
@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.jpg", "L"), ("a.jpg", "CMYK"), ("a.jpg", "RGB"), ("a.png", "RGBA"), ("a.png", "LA"), ("a.png", "P")],
)
def test_a_rotated_photograph_of_any_kind_is_opened_as_transformers_shows_it(tmp_path, name, mode):
    from transformers.image_transforms import convert_to_rgb

    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # The camera was held upright.
    noise(9, 6, channels=4).convert(mode).save(tmp_path / name, exif=exif)
    stored = Image.open(tmp_path / name).convert("RGBA")  # transformers overlooks the alpha of a palette
    upright = np.rot90(convert_to_rgb(stored, return_numpy=True), -1)
    np.testing.assert_array_equal(open_photograph(tmp_path / name), upright, strict=True)


def test_sixteen_bit_grey_keeps_its_shades(tmp_path):
    Image.fromarray(np.array([[0, 0x8000, 0xFFFF]], np.uint16)).save(tmp_path / "a.png")
    assert np.asarray(open_photograph(tmp_path / "a.png")).tolist() == [[[0] * 3, [128] * 3, [255] * 3]]


def test_only_visible_images_are_found(tmp_path):
    for name in ("b.JPG", "cats/a.png", "._b.JPG", ".thumbnails/c.png", "labels.csv", "Thumbs.db"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_photographs(tmp_path) == [tmp_path / "b.JPG", tmp_path / "cats/a.png"]
    (tmp_path / "cats/a.png").rename(tmp_path / "cats/a.txt")
    with pytest.raises(InputError, match="holds no photographs"):
        find_photographs(tmp_path / "cats")


@pytest.mark.parametrize(("kept", "cause"), [(0, "not a format"), (900, "truncated")])
def test_a_damaged_image_is_named(tmp_path, kept, cause):
    path = tmp_path / "cat.jpg"
    noise(64, 64).save(path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=rf"cat\.jpg .*{cause}"):
        open_photograph(path)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"image_processor_type": "DetrImageProcessor"}, UnsupportedError, "DetrImageProcessor"),
        ({"size": {"longest_edge": 9}}, UnsupportedError, "sets size"),
        ({"size": {"height": 0, "width": 9}}, ModelError, "size.height must be"),
        ({"image_std": [1, 0, 1]}, ModelError, "image_std must be"),
        ({"resample": 9}, ModelError, "resample must be"),
    ],
)
def test_settings_that_cannot_be_followed_are_refused(tmp_path, settings, error, message):
    settings = {"image_processor_type": "ViTImageProcessor"} | settings
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    with pytest.raises(error, match=message):
        importers.load_preprocessing(tmp_path)
