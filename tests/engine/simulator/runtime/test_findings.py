"""Each kind of finding, from a faulty kernel and not from its correct twin."""

import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

SOURCE = Path(__file__).parents[1] / "programs/faults.cu"
# The check that each case fails, and a part of the text.
FAULTS = {
    "read_past_end": ("bounds", "read is out of bounds, at byte 32 of a buffer"),
    "read_before_start": ("bounds", "at byte -4 of"),
    "read_far_away": ("bounds", f"at byte {2**35} of"),
    "write_past_end": ("bounds", "write is out of bounds"),
    "vector_past_end": ("bounds", "16-byte read"),
    "shared_past_end": ("bounds", "byte 128 of the shared array first"),
    "dynamic_shared_too_small": ("bounds", "the dynamic shared memory, which has 32 bytes"),
    "local_past_end": ("bounds", "a local array, which has 32 bytes"),
    "constant_past_end": ("bounds", "the variable table"),
    "copy_past_end": ("bounds", "The source of cudaMemcpy"),
    "fill_past_end": ("bounds", "The destination of cudaMemsetAsync"),
    "misaligned": ("alignment", "16-byte read is misaligned, at byte 4"),
    "null_pointer": ("pointer", "a null pointer"),
    "host_pointer": ("pointer", "a host pointer"),
    "freed_pointer": ("pointer", "which was freed"),
    "freed_twice": ("pointer", "freed already"),
    "device_pointer_on_host": ("pointer", "Host code dereferenced a device pointer"),
    "copy_in_wrong_direction": ("pointer", "must be device memory"),
    "unwritten_shared": ("uninitialized", "byte 32 of the shared array partial"),
    "unwritten_and_selected": ("uninitialized", "byte 8 of the shared array partial"),
    "race_and_selected": ("race", "the shared array slot"),
    "volatile_for_barrier": ("uninitialized", "or a barrier is missing"),
    "unzeroed_counter": ("uninitialized", "atomic update"),
    "shared_zeroed_late": ("race", "plain write that came before"),
    "counter_read_early": ("race", "conflicts with the atomic update"),
    "missing_barrier": ("race", "No __syncthreads()"),
    "missing_syncwarp": ("race", "No __syncwarp()"),
    "syncwarp_for_block": ("race", "No __syncthreads()"),
    "syncwarp_of_half": ("race", "No __syncwarp()"),
    "overwritten_while_read": ("race", "by another warp"),
    "volatile_lockstep": ("race", "Since Volta"),
    "copy_not_awaited": ("race", "on shared memory"),
    "plain_sum": ("race", "on global memory"),
    "plain_sum_of_blocks": ("race", "of block (0, 0, 0)"),
    "block_atomic_across_blocks": ("race", "atomic only within its block"),
    "zeroed_in_same_launch": ("race", "plain write that came before"),
    "zeroed_again": ("race", "plain write that came before"),
    "in_place": ("race", "conflicts with the read"),
    "in_place_through_table": ("race", "conflicts with the read"),
    "overlapping_writes": ("race", "byte 131068"),
    "different_values": ("race", "conflicts with the write"),
    "missing_fence": ("race", "Nothing orders the two blocks"),
    "missing_grid_sync": ("race", "Nothing orders the two blocks"),
    "divergent_barrier": ("barrier", "wait at different barriers"),
    "mask_too_narrow": ("barrier", "Lane 8"),
    "mask_too_wide": ("deadlock", "names lane 16, which waits at the barrier"),
    "endless_spin": ("deadlock", "spins on memory"),
    "failed_assertion": ("trap", "`value > 0`"),
    "too_many_threads": ("launch", "1056 threads"),
    "beyond_launch_bounds": ("launch", "__launch_bounds__ allow 512"),
    "too_many_blocks_in_y": ("launch", "65536 blocks in y"),
    "too_much_shared_memory": ("launch", "50000 bytes of dynamic shared memory"),
}


@pytest.fixture(scope="module")
def run(simulator):
    program = simulator.build_program(SOURCE)
    return lambda *cases, **variables: simulator.run_program(program, *cases, **variables)


def marked_lines(case):
    lines = enumerate(SOURCE.read_text().splitlines(), 1)
    return {number for number, line in lines if case in line.partition("// fault:")[2].split()}


@pytest.mark.parametrize("case", FAULTS)
def test_a_fault_is_found_where_it_is(run, case):
    check, text = FAULTS[case]
    _, (finding, *_) = run(case)
    assert (finding["kind"], finding["check"]) == ("fault", check)
    assert text in finding["what"]
    if lines := marked_lines(case):
        assert Path(finding["file"]).samefile(SOURCE)
        assert finding["line"] in lines
        assert f"void {finding['kernel']}(" in SOURCE.read_text()
        assert len(finding["block"]) == len(finding["thread"]) == 3


@pytest.mark.parametrize("order", ["forward", "reverse"])
def test_the_correct_twins_draw_no_finding(run, order):
    twins = [f"{name}_fixed" for name in re.findall(r"^TWINS\((\w+)", SOURCE.read_text(), re.M)]
    assert set(twins) == {
        f"{name}_fixed" for name in [*FAULTS, "empty_grid", "absent_lane", "uninitialized_variable"]
    }
    printed, findings = run(*twins, OPPARITY_SIM_ORDER=order)
    assert findings == []
    assert printed.splitlines() == [f"{twin}: ok" for twin in twins]


def test_races_are_found_in_reverse_order_too(run):
    for case in (case for case, (check, _) in FAULTS.items() if check == "race"):
        _, findings = run(case, OPPARITY_SIM_ORDER="reverse")
        assert {"race", "uninitialized"} & {finding["check"] for finding in findings}, case


def test_the_thread_that_strayed_is_named(run):
    printed, [finding] = run("read_past_end")
    assert (finding["block"], finding["thread"]) == ([0, 0, 0], [7, 0, 0])
    assert printed == "read_past_end: cudaErrorIllegalAddress\n"


def test_an_empty_grid_is_only_a_note(run):
    printed, [finding] = run("empty_grid")
    assert finding["kind"] == "note"
    assert printed == "empty_grid: cudaErrorInvalidConfiguration\n"


def test_a_shuffle_of_an_absent_lane_spoils_the_result_and_is_explained(run):
    printed, [finding] = run("absent_lane")
    assert printed.endswith("absent_lane: wrong\n")
    assert finding["kind"] == "note"
    assert "__shfl_down_sync" in SOURCE.read_text().splitlines()[finding["line"] - 1]


def test_an_uninitialized_variable_is_not_zero(run):
    printed, _ = run("uninitialized_variable")
    assert printed.endswith("uninitialized_variable: wrong\n")


def test_what_is_unsupported_is_named(run):
    printed, findings = run("unknown_function", "unknown_instruction")
    assert [(finding["kind"], finding["what"]) for finding in findings] == [
        ("unsupported", "cudaGraphCreate"),
        ("unsupported", "pmevent"),
    ]
    assert printed.count("cudaErrorNotSupported") == 2


def test_a_kernel_that_fails_to_compile_is_never_taken_for_run(run):
    printed, [finding] = run("read_past_end_fixed", OPPARITY_SIM_COMPILER="false")
    assert finding["kind"] == "unsupported"
    assert "cudaErrorNotSupported" in printed
