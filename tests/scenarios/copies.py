"""Copies of kernels/ that are quick to check, with or without planted faults."""

import gzip
import math
import shutil
from pathlib import Path

import numpy as np

from tests.support.paths import KERNELS

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
FLEET_STEPS = 5
TRAINING_IMAGES, TEST_IMAGES = 1536, 1000

SMALLER = [
    ("opparity.toml", "steps = 937", f"steps = {FLEET_STEPS}"),
    ("opparity.toml", "steps = 20", "steps = 6"),
    ("opparity.toml", "steps = 30", "steps = 4"),
    ("opparity.toml", "max = 65", "max = 9"),
    # The manifest's limit is 2 of these test images, and a barely trained model has more near ties.
    ("opparity.toml", "limit = 0.002", "limit = 0.02"),
    ("opparity.toml", 'op = "custom_rms_norm"', 'op = "custom_relu"'),
    ("distributed.py", "BLOCK_WIDTH = 1024", "BLOCK_WIDTH = 16"),
    ("cases.py", "LARGE_TABLE = (100_003, 32)", "LARGE_TABLE = (10_003, 4)"),
]


def copy_kernels(folder, sources, edits=()):
    """`sources` names the files of ops/ to compile."""
    shutil.copytree(KERNELS, folder, dirs_exist_ok=True)
    fewer = ("opparity.toml", '"ops/*.cc"', ", ".join(f'"ops/{name}.cc"' for name in sources))
    for name, old, new in [fewer, *SMALLER, *edits]:
        text = (folder / name).read_text()
        assert old in text, f"{name} no longer holds {old}"
        (folder / name).write_text(text.replace(old, new))
    return folder


def first_items(name, count):
    """From the real files, and without the reader that is under test."""
    shape = (count, 28, 28) if "images" in name else (count,)
    with gzip.open(FASHION_MNIST / f"{name}-idx{len(shape)}-ubyte.gz") as file:
        file.seek(4 + 4 * len(shape))
        return np.frombuffer(file.read(math.prod(shape)), "uint8").reshape(shape)


def idx_bytes(items):
    return bytes([0, 0, 8, items.ndim]) + np.array(items.shape, ">u4").tobytes() + items.tobytes()


def write_few_images(folder):
    """The images plain and the labels gzipped, since both forms are about."""
    for part, count in (("train", TRAINING_IMAGES), ("t10k", TEST_IMAGES)):
        images, labels = (first_items(f"{part}-{kind}", count) for kind in ("images", "labels"))
        (folder / f"{part}-images-idx3-ubyte").write_bytes(idx_bytes(images))
        (folder / f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx_bytes(labels)))
