"""Images that are not 8-bit RGB give their picture, or an error that names the file."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms

from palmtop.errors import InputError
from palmtop.importers.photographs import open_photograph

GREY = np.tile(np.arange(20, 220, dtype=np.uint8), (4, 1))
DEEP = GREY.astype(np.uint16) * 257
COLOUR = np.dstack([GREY, GREY[:, ::-1], GREY // 2 + 60])


def assert_shows(path, picture, tolerance=1):
    expected = np.broadcast_to(np.atleast_3d(picture), COLOUR.shape)
    np.testing.assert_allclose(np.asarray(open_photograph(path), int), expected, atol=tolerance)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("a.png", DEEP),
        ("a.pgm", DEEP),
        ("a.tif", DEEP),
        ("a.tif", DEEP.astype(">u2")),
        ("a.tif", GREY.astype(np.float32) / 255),
    ],
)
def test_deep_grey(tmp_path, name, values):
    Image.fromarray(values).save(tmp_path / name)
    assert_shows(tmp_path / name, GREY)


def test_a_pgm_of_ten_bits(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 200 4 1023\n" + np.rint(GREY / 255 * 1023).astype(">u2").tobytes())
    assert_shows(tmp_path / "a.pgm", GREY)


def test_a_deep_tiff_whose_zero_is_white(tmp_path):
    Image.fromarray(DEEP).save(tmp_path / "a.tif")
    black_is_zero, white_is_zero = (struct.pack("<HHII", 262, 3, 1, value) for value in (1, 0))
    (tmp_path / "a.tif").write_bytes((tmp_path / "a.tif").read_bytes().replace(black_is_zero, white_is_zero))
    assert_shows(tmp_path / "a.tif", 255 - GREY)


@pytest.mark.parametrize("values", [GREY.astype(np.int32), GREY.astype(np.float32), np.full((2, 2), np.nan, "f")])
def test_values_with_no_known_white_are_refused(tmp_path, values):
    Image.fromarray(values).save(tmp_path / "scan.tif")
    with pytest.raises(InputError, match=r"scan\.tif holds values from"):
        open_photograph(tmp_path / "scan.tif")


def test_other_colour_spaces(tmp_path):
    Image.fromarray(COLOUR).convert("CMYK").save(tmp_path / "cmyk.jpg", quality=100)
    assert_shows(tmp_path / "cmyk.jpg", COLOUR, tolerance=4)
    to_lab = ImageCms.buildTransform(ImageCms.createProfile("sRGB"), ImageCms.createProfile("LAB"), "RGB", "LAB")
    to_lab.apply(Image.fromarray(COLOUR)).save(tmp_path / "lab.tif")
    assert_shows(tmp_path / "lab.tif", COLOUR, tolerance=20)  # 8-bit Lab is coarse in strong colours


def test_transparency_is_white(tmp_path):
    expected = np.where(GREY == 20, 255, GREY)
    Image.fromarray(GREY).convert("P").save(tmp_path / "palette.png", transparency=20)
    Image.fromarray(DEEP).save(tmp_path / "key.png", transparency=20 * 257)

    # Pillow cannot write 16 bits with alpha.
    pixels = np.dstack([DEEP, np.where(GREY == 20, 0, 65535)]).astype(">u2")
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", 200, 4, 16, 4, 0, 0, 0),
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels)),
        b"IEND",
    )
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    (tmp_path / "alpha.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    for path in tmp_path.iterdir():
        assert_shows(path, expected)
