import zipfile
from types import SimpleNamespace

import numpy as np

from opparity.runner.training.activations import ActivationFile

GRID = np.arange(12, dtype="float32").reshape(3, 4)
ARRAYS = {
    "plain": GRID,
    "transposed": GRID.T,
    "strided": GRID[0, ::2],
    "scalar": np.array(-0.0, "float16"),
    "empty": np.zeros((0, 3), "int64"),
    "mask": GRID > 5,
    "larger than the buffer": np.arange(300_000, dtype="float64"),
}


def test_numpy_reads_back_every_array_as_it_was_when_it_was_added(tmp_path):
    file, reused = ActivationFile(path := tmp_path / "capture.npz"), np.zeros(3)
    for index in range(2):
        file.add(index, SimpleNamespace(calls=[], activations=ARRAYS | {"reused": reused}))
        reused += 1
    file.close(np.array([0.5, np.nan]))

    with zipfile.ZipFile(path) as archive:
        assert archive.testzip() is None
    with np.load(path) as stored:
        np.testing.assert_array_equal(stored["loss"], [0.5, np.nan])
        for index in range(2):
            assert stored[f"{index}/reused"].tolist() == [index] * 3
            for name, values in ARRAYS.items():
                np.testing.assert_array_equal(stored[f"{index}/{name}"], values, strict=True)
