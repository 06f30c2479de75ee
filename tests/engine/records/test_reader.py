import errno
import os

import pytest

from opparity.errors import SetupError
from opparity.records import layout
from opparity.records.events import Noted
from opparity.records.reader import FolderFiles
from opparity.records.writer import ProcessWriter
from tests.support.records import add, launch, opened, process


def test_steps_redone_after_a_checkpoint_count_once(tmp_path):
    process(launch(tmp_path), steps=range(10), loss=lambda _: 1.0)
    process(launch(tmp_path), steps=range(6, 8), loss=lambda _: 2.0)
    record = opened(tmp_path)
    assert record.steps(0)["loss"].tolist() == [1.0] * 6 + [2.0] * 2
    assert record.steps(0, 5, 7)["step"].tolist() == [5, 6]
    assert record.span(0) == range(8)


def test_a_resumed_series_replaces_its_redone_values(tmp_path):
    for steps, value in ((range(5), 1.0), (range(3, 4), 2.0)):
        writer = ProcessWriter(launch(tmp_path).folder, 0)
        for step in steps:
            writer.add_scalars("metric", step, {"accuracy": value})
        writer.close()
    assert opened(tmp_path).scalars(0)["accuracy"]["value"].tolist() == [1, 1, 1, 2]


def test_a_record_cut_at_any_byte_opens(tmp_path):
    process(launch(tmp_path), steps=range(3))
    for path, size in FolderFiles(tmp_path).sizes().items():
        whole = (tmp_path / path).read_bytes()
        for length in range(size):
            (tmp_path / path).write_bytes(whole[:length])
            record = opened(tmp_path)
            assert record.steps(0)["step"].tolist() in ([], [0], [0, 1], [0, 1, 2])
            assert record.tensors(0, 2) in ({}, {"x": 2})
        (tmp_path / path).write_bytes(whole)
    assert opened(tmp_path).tensors(0, 2) == {"x": 2}


def test_malformed_and_unknown_events_are_passed_over(tmp_path):
    writer = launch(tmp_path)
    with (writer.folder / layout.EVENTS_FILE).open("ab") as file:
        file.write(b'\xff\n[1]\n{"kind": "Later"}\n{"kind": "Noted", "text": 1}\n')
    add(writer, Noted("kept"))
    assert opened(tmp_path).launches[0].events(Noted) == [Noted("kept")]


def test_rows_stay_in_line_after_the_disk_was_full(tmp_path, monkeypatch):
    errors, write, room = [], os.write, [layout.STEP.size + 7]

    def write_what_fits(descriptor, content):
        if not room[0]:
            raise OSError(errno.ENOSPC, "No space left on device")
        room[0] -= (written := write(descriptor, content[: room[0]]))
        return written

    writer = ProcessWriter(launch(tmp_path).folder, 0, errors.append)
    monkeypatch.setattr(os, "write", write_what_fits)
    for step in range(6):
        room[0] += 1000 * (step == 4)
        writer.add_step(step, 0.1, step, 1.0)
    writer.close()
    assert errors
    assert opened(tmp_path).steps(0)["loss"].tolist() == [0, 1, 4, 5]
    assert opened(tmp_path).steps(0, 2, 5)["step"].tolist() == [4]


@pytest.mark.parametrize("name", ["", "..", "a/b", "-x", "a\n", "x" * 101])
def test_a_name_cannot_lead_out_of_the_records_folder(tmp_path, name):
    with pytest.raises(SetupError, match="cannot be the name of a run"):
        layout.run_folder(tmp_path, "project", name)
