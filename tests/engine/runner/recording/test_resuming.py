import pytest

from opparity.records.writer import ProcessWriter
from opparity.runner.recording.resuming import first_step
from tests.support.records import launch


def attempt(run, steps, weights=lambda step: 100 + step, rank=0):
    writer = ProcessWriter(launch(run).folder, rank)
    for step in steps:
        writer.add_step(step, 0.1, 1.0, 1.0, weights(step))
    writer.close()


@pytest.mark.parametrize(("weights", "step"), [(100, 0), (103, 3), (106, 6), (999, 8)])
def test_a_run_goes_on_where_its_weights_were_or_else_after_its_last_step(tmp_path, weights, step):
    attempt(tmp_path, range(10))
    attempt(tmp_path, range(5, 8))
    assert first_step(tmp_path, 0, weights) == step


def test_weights_that_never_change_do_not_wipe_the_record(tmp_path):
    attempt(tmp_path, range(100), lambda _: 7)
    assert first_step(tmp_path, 0, 7) == 100


def test_another_ranks_steps_are_not_taken_for_an_earlier_attempt(tmp_path):
    attempt(tmp_path, range(3), rank=10)
    assert first_step(tmp_path, 1, 999) == 0


def test_a_node_that_is_given_another_rank_finds_its_step_by_the_weights(tmp_path):
    attempt(tmp_path, range(10), rank=0)
    assert first_step(tmp_path, 1, 106) == 6
