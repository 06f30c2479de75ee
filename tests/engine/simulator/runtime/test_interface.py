"""The functions of `opparity_sim.h`."""

import ctypes
import json
import os
import warnings

import numpy as np
import pytest

from tests.support.simulator import kernel

pytestmark = pytest.mark.slow

INDEX = """
    .reg .b32 i, block, size, got; .reg .b64 base, address;
    mov.u32 i, %tid.x; mov.u32 block, %ctaid.x; mov.u32 size, %ntid.x;
    mad.lo.u32 i, block, size, i; ld.param.u64 base, [y]; mad.wide.u32 address, i, 4, base;
"""
WRITE_INDEX = kernel("y", INDEX + "bar.sync 0; st.global.u32 [address], i;")
TAKE_TICKET = kernel(
    "y", INDEX + "atom.global.add.u32 got, [base], 1; st.global.u32 [address+4], got;"
)
# Only the first block and the last write the same element.
WRAP_AROUND = kernel(
    "y", INDEX + "rem.u32 got, i, 65535; mad.wide.u32 address, got, 4, base; st.u32 [address], i;"
)


@pytest.fixture(autouse=True)
def _defaults(simulator):
    simulator.call("opparity_sim_reset")
    yield
    simulator.call("opparity_sim_set_order", 0)
    simulator.call("opparity_sim_set_host_threads", 0)


def test_a_registered_buffer_lives_until_its_last_release(simulator):
    array = np.zeros(4, np.int32)
    pointer, again = simulator.register(array), simulator.register(array)
    assert pointer.value == again.value != array.ctypes.data
    assert simulator.call("opparity_sim_is_device_pointer", pointer)
    inside = ctypes.c_void_p(pointer.value + 8)
    for expected in (array.ctypes.data + 8, inside.value):
        simulator.call("opparity_sim_release", pointer)
        assert (
            simulator.call("opparity_sim_host_pointer", inside, returns=ctypes.c_void_p) == expected
        )


def test_the_order_of_threads_can_be_reversed(simulator):
    for order, step in enumerate((1, -1)):
        simulator.call("opparity_sim_set_order", order)
        tickets = np.zeros(17, np.uint32)
        assert simulator.launch(TAKE_TICKET, [tickets], 2, 8) == []
        assert tickets[1:][::step].tolist() == list(range(16))


def test_only_launches_that_ran_are_counted(simulator):
    y = np.zeros(9, np.uint32)
    for ptx, blocks in ((WRITE_INDEX, 1), (TAKE_TICKET, 1), (WRITE_INDEX, 0)):
        simulator.launch(ptx, [y], blocks, 8)
    text = ctypes.create_string_buffer(100)
    simulator.call("opparity_sim_launches", text, ctypes.c_size_t(100))
    assert json.loads(text.value) == {"test": 2}
    assert simulator.call("opparity_sim_launch_count") == 2
    assert simulator.call("opparity_sim_order_sensitive_launch_count") == 1


def test_a_race_between_host_threads_is_found(simulator):
    simulator.call("opparity_sim_set_host_threads", 4)
    y = np.full(65535, 2**31, np.uint32)
    assert simulator.launch(WRAP_AROUND, [y], 255, 256) == []
    [finding] = simulator.launch(WRAP_AROUND, [y], 256, 256)
    assert "byte 0 of array 0" in finding["what"]


def test_host_threads_work_after_a_fork(simulator):
    def is_right():
        y = np.zeros(65536, np.uint32)
        return not simulator.launch(WRITE_INDEX, [y], 256, 256) and (y == np.arange(65536)).all()

    simulator.call("opparity_sim_set_host_threads", 4)
    assert is_right()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # About pytest's own threads.
        child = os.fork()
    if child == 0:
        status = 1
        try:
            status = int(not is_right())
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
