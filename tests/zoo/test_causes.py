from benchmarks.catalogue import kernels
from benchmarks.causes import KINDS, causes_table, score_causes
from opparity.checks.crash_log import hint

KERNELS = {kernel.name: kernel for kernel in kernels()}


def test_each_faulty_kernel_has_a_kind_of_cause():
    assert KINDS.keys() == {name for name, kernel in KERNELS.items() if not kernel.correct}


def test_a_cause_is_right_only_for_its_kinds_of_fault():
    overflow = "it gives NaN, so look for an overflow."
    named = [("softmax_no_max", overflow), ("leaky_tail", overflow), ("leaky_tail", "bad luck.")]
    table = causes_table(score_causes((KERNELS[name], text) for name, text in named))
    assert "| look for an overflow | 2 | 50% | leaky_tail |" in table
    assert "| bad luck. | 1 | 0% | leaky_tail |" in table


def test_an_infer_shape_that_exists_is_not_asked_for():
    assert hint("Your custom operator has set the InferShapeFn. However, `Outputs` size") is None
    assert "Add them" in hint("only one output without setting the InferShapeFn. At this time")
