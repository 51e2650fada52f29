"""PNG and JPEG files as rows."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from table_files import saved, write

from nnspec import InputError, LimitError, NnspecError
from nnspec.tables import read_rows

RGB = np.random.default_rng(0).integers(0, 256, (2, 5, 3), np.uint8)
PLANES, GREY = RGB.transpose(2, 0, 1), RGB[..., 0]


def png(pixels, **options):
    return write(saved(Image.fromarray(pixels).save, format="PNG", **options), "in.png")


def with_alpha(alpha):
    return np.dstack([RGB, np.full((2, 5), alpha, np.uint8)])


@pytest.mark.parametrize(
    ("pixels", "part", "expected"),
    [
        (RGB, "", PLANES / 255),
        (RGB, "", RGB / 255),
        (RGB, "", PLANES.ravel() / 255),
        (RGB, ":255", PLANES),
        (RGB, ":255,bgr", PLANES[::-1]),
        (GREY, "", GREY[np.newaxis] / 255),
        (GREY, "", np.stack([GREY] * 3) / 255),
        (np.dstack([GREY] * 3), "", GREY / 255),
        (GREY.astype(np.uint16) * 200, "", GREY * 200.0 / 65535),
        (GREY > 99, "", GREY > 99),
        (with_alpha(255), "", PLANES / 255),
        (with_alpha(9), "", with_alpha(9) / 255),
    ],
)
def test_scale_and_order(pixels, part, expected):
    assert np.array_equal(read_rows(png(pixels) + part, expected.shape).input, [expected])


def test_a_photograph_is_turned_upright():
    pixels, exif = np.zeros((8, 16), np.uint8), Image.Exif()
    pixels[:, :8], exif[0x0112] = 255, 6  # The stored left is the top.
    write(saved(Image.fromarray(pixels).save, format="JPEG", exif=exif, quality=100), "in.jpg")
    assert np.allclose(read_rows("in.jpg", (16, 8)).input, [[[1] * 8] * 8 + [[0] * 8] * 8], atol=0.01)


@pytest.mark.parametrize(
    ("pixels", "shape", "message"),
    [
        (RGB, (3, 4, 4), "2 high and 5 wide, but the input is 3×4×4"),
        (RGB, (3, 5, 2), "2 high and 5 wide"),
        (RGB, (1, 2, 5), "has colour"),
        (with_alpha(9), (3, 2, 5), "transparent"),
    ],
)
def test_nothing_is_resized_or_mixed(pixels, shape, message):
    with pytest.raises(InputError, match=message):
        read_rows(png(pixels), shape)


def test_the_size_is_checked_before_decoding():
    whole = saved(Image.fromarray(RGB).save, format="PNG")
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + whole[24:29]
    write(whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:], "in.png")
    with pytest.raises(LimitError, match="values a row"):
        read_rows("in.png")
    with pytest.raises(NnspecError, match="truncated"):
        read_rows(write(whole[:50], "in.png"))


def test_a_command_says_once_how_it_read_them(cli):
    write("{input: [3, 2, 5], layers: [{type: flatten}]}", "net.yaml")
    done = cli("eval", "net.yaml", "--input", png(RGB), "--input", "in.png")
    assert done.stderr.count("RGB from 0 to 1, channels first") == 1
