"""Correct and faulty CUDA kernels, and what `--device cuda-sim` must say of each.

`python -m benchmarks.cuda_zoo` checks them all, and prints those that were judged wrongly.
"""

import shutil
from pathlib import Path

from opparity.report.models import Check, Verdict

FOLDER = Path(__file__).parent

CORRECT = """
    twice_plain twice_grid_stride twice_vectors twice_inline_ptx twice_constant_memory
    twice_workspace twice_round_trip twice_from_blob flip_staged flip_reuses_tile flip_local_array
    flip_in_place sum_tree sum_shuffles sum_shared_atomics sum_global_atomics sum_cub sum_groups
    twice_from_the_host twice_own_tensors
""".split()  # noqa: SIM905

# The faulty kernels, by the words that the check's summary must have.
_FAULTS = {
    "out of bounds": """
        twice_reads_before twice_reads_far_away twice_one_too_many twice_guards_too_late
        twice_writes_past_the_end twice_vectors_past_the_end twice_small_workspace
        twice_copies_too_much twice_clears_too_much flip_small_tile flip_counts_no_bytes
        flip_small_local_array sum_starts_too_wide
    """,
    "misaligned": "twice_unaligned_vectors",
    "a pointer that is not valid": """
        twice_null_input twice_forgets_the_place twice_host_array twice_host_reads_device
        twice_freed_tensor twice_freed_memory
    """,
    "nothing wrote": "flip_half_filled sum_never_cleared",
    "data race": """
        flip_no_barrier flip_warp_barrier_only flip_reuses_too_soon flip_in_place_at_once
        sum_no_first_barrier sum_no_loop_barrier sum_trusts_the_warp sum_warps_add_plainly
        sum_cleared_too_late sum_shared_adds_plainly sum_blocks_add_plainly sum_first_block_clears
        sum_every_thread_writes
    """,
    "deadlocks": "flip_crossed_barriers",
    "a GPU would refuse": """
        twice_too_many_threads twice_too_much_shared twice_too_deep_a_block twice_rows_in_y
    """,
    "traps": "twice_asserts",
    "order of threads": "twice_by_ticket",
    # The last copies an unwritten float that could be a struct's padding, and so only gets NaN.
    "is wrong": """
        twice_rounds_blocks_down twice_through_half sum_half_a_warp flip_reads_one_further
    """,
}
FAULTY = {name: words for words, names in _FAULTS.items() for name in names.split()}
UNJUDGED = {
    "twice_no_kernel": (Verdict.INCONCLUSIVE, "No CUDA kernel was launched"),
    "twice_cublas": (Verdict.SKIPPED, "cublasCreate_v2"),
}
NAMES = [*CORRECT, *FAULTY, *UNJUDGED]

_CASES = 'cases = "refs:cases"'
_OWN_KEYS = {
    # Only a generated case has enough rows to show its fault.
    "twice_rows_in_y": 'inputs = { x = ["n", 3] }\nsizes.n.min = 1',
    "twice_from_the_host": f'{_CASES}\ncall = "refs:from_the_host"',
}


def lay_out(root: Path) -> Path:
    """Copies the zoo to `root`, with a manifest for all its ops."""
    shutil.copytree(FOLDER, root, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__*"))
    tables = ['[build]\nsources = ["zoo.cu"]\nmodule = "zoo"\n']
    for name in NAMES:
        inputs = _OWN_KEYS.get(name, _CASES)
        reference = f'reference = "refs:{name.partition("_")[0]}"'
        tables.append(f'[ops.{name}]\n{reference}\n{inputs}\nno_grad = ["x"]\nstatic = false\n')
    (root / "opparity.toml").write_text("\n".join(tables))
    return root


def is_judged_rightly(check: Check) -> bool:
    if check.subject in FAULTY:
        return check.verdict.exit_code == 1 and FAULTY[check.subject] in check.summary
    if check.subject in UNJUDGED:
        verdict, words = UNJUDGED[check.subject]
        return check.verdict is verdict and words in check.summary
    return check.verdict.passed
