"""The reader of IDX files in kernels/."""

import gzip
import runpy

import numpy as np
import pytest

from opparity import Unavailable
from tests.scenarios.copies import idx_bytes
from tests.support.paths import KERNELS

Images = runpy.run_path(str(KERNELS / "samples.py"))["Images"]

PIXELS = np.arange(3 * 28 * 28).astype("uint8").reshape(3, 28, 28)
LABELS = np.array([7, 0, 9], "uint8")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx_bytes(PIXELS)))
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(idx_bytes(LABELS))
    monkeypatch.setenv("OPPARITY_DATA", str(tmp_path))
    return tmp_path


def test_images_are_scaled_to_plus_and_minus_one(folder):
    images = Images("train", (784,), "int64")
    pixels, label = images[0]
    assert (len(images), pixels.shape, pixels.dtype) == (3, (784,), "float32")
    assert (pixels[0], pixels[255], label.tolist()) == (-1, 1, [7])


def test_without_the_files_a_check_is_skipped_with_the_remedy(folder, monkeypatch):
    with pytest.raises(Unavailable, match=r"has neither t10k-images-idx3-ubyte nor .*Set OPP"):
        Images("t10k", (784,), "int64")
    monkeypatch.delenv("OPPARITY_DATA")
    with pytest.raises(Unavailable, match=r"nothing downloads them\. Set OPPARITY_DATA"):
        Images("train", (784,), "int64")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a whole MNIST-format file"),
        (idx_bytes(LABELS)[:-1], "not a whole MNIST-format file"),
        (gzip.compress(idx_bytes(LABELS), mtime=0)[:-9], "not a whole MNIST-format file"),
        (idx_bytes(PIXELS), "not a whole MNIST-format file"),
        (idx_bytes(LABELS[:2]), "3 train images and 2 labels"),
    ],
    ids=["empty", "cut short", "gzip cut short", "images as labels", "too few labels"],
)
def test_a_damaged_file_is_an_error(folder, content, message):
    (folder / "train-labels-idx1-ubyte").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        Images("train", (784,), "int64")
