"""Measures how often each "Likely cause" is right, on the zoo's faulty kernels."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from benchmarks.catalogue import Kernel

LEAST_PRECISION = 0.9

# The true kind of each fault, model-labelled from the kernel's source.
_KERNELS_BY_KIND = {
    "unwritten memory": """gather_unwritten_rows leaky_tail leaky_unaligned_head rms_dirty_dw
        positives_unwritten_bwd segment_skips_empty""",
    "overflow": """iou_empty_union sigmoid_overflow softmax_no_max softmax_max_from_zero
        softmax_max_of_first_row tanh_gelu_unclamped xent_no_max softmax_masked_start""",
    "constant factor": """gelu_bwd_scale gelu_late_backward gelu_trained_bwd_scale
        tanh_second_order""",
    "short constant": "gelu_short_constant gelu_short_bwd_constant tanh_gelu_short_cubic",
    "approximation": "gelu_approximate tanh_linear_near_zero tanh_saturates sigmoid_clamped",
    "epsilon": """iou_tiny_boxes iou_union_eps rms_no_eps rms_eps_outside rms_fixed_eps
        rms_backward_no_eps softmax_sum_eps xent_clamped""",
    "lower precision": """gelu_half_cdf gelu_float_temporary gelu_float_constant gelu_late_forward
        linear_tf32 rms_half_squares rms_float_norm rope_float_angle row_sum_half_terms
        row_sum_float_total swiglu_bfloat16 xent_confident_rounding""",
    "cancellation": "layer_norm_one_pass",
    "off by one": "layer_norm_unbiased row_sum_last_element",
    "sum or mean": "linear_bias_bwd_mean segment_bwd_mean",
    "comparison at 0": "leaky_ge_at_zero positives_keeps_zeros",
    "row 0 reused": "row_sum_first_row softmax_first_row_dot xent_first_bwd",
    "wrong index": """gather_short_offset linear_square_stride rope_position xent_byte_label
        rope_first_bwd swiglu_swapped""",
    "remainder": "row_sum_tail add_n_odd_one_out segment_capped row_sum_even_shares",
    "part left out": """add_n_last_bwd layer_norm_bwd_mean_term leaky_second_order row_sum_flushes
        softmax_wide_zeros swiglu_bwd_term xent_confident_skip""",
    "missing mask": "iou_no_clamp",
    "not accumulated": "gather_overwrites rms_overwrites_dw",
    "wrong formula": """iou_near_edges leaky_max_form positives_never_empty rope_bwd_sign
        tanh_gelu_bwd_cubic""",
    "ignored attribute": "leaky_fixed_slope rope_bwd_layout",
    "overwritten tensor": "add_n_into_first leaky_writes_input leaky_writes_bwd xent_writes_logits",
    "wrong inference": """gather_table_shape gather_index_dtype layer_norm_mean_shape
        leaky_swapped_shape leaky_float_dtype""",
    "missing inference": "swiglu_no_infer_shape",
    "grad op's inputs": "sigmoid_bwd_without_x",
    "missing gradient": "layer_norm_no_bias_bwd leaky_no_backward",
    "wrong shape": "rms_dw_shape",
    "state": "linear_stale_weights row_sum_cached_width softmax_static_buffer",
    "bad access": """leaky_overrun rms_overread swiglu_crash_3420 swiglu_crash_ragged
        rope_unused_output""",
    "race": "gather_shared_rows row_sum_no_reduction",
    "refusal": "layer_norm_needs_bias leaky_exits",
}
KINDS = {name: kind for kind, names in _KERNELS_BY_KIND.items() for name in names.split()}

# Words of each cause, and the kinds of fault for which it is right.
_RIGHT_FOR = {
    "never written": {"unwritten memory"},
    "look for an overflow": {"overflow"},
    "wrong constant factor": {"constant factor", "short constant"},
    "off by one": {"off by one"},
    "a sum and a mean": {"sum or mean"},
    "a use of the size": {"constant factor", "off by one", "sum or mean"},
    "is never computed": {"part left out"},
    "`>` versus `>=`": {"comparison at 0"},
    "row offset": {"row 0 reused", "wrong index"},
    "the remainder after": {"remainder"},
    "that lower precision": {"lower precision"},
    "a float or expf": {"lower precision"},
    "a part that is left out": {"part left out", "remainder"},
    "small and widespread": {
        "short constant",
        "approximation",
        "epsilon",
        "lower precision",
        "cancellation",
    },
    "other ops may need": {"overwritten tensor"},
    "function is missing or wrong": {"wrong inference", "missing inference"},
    "static mode needs the op's": {"missing inference"},
    "give the grad op that input": {"grad op's inputs"},
    "grad op is missing": {"missing gradient"},
    "keeps state": {"state"},
    "out of bounds": {"bad access"},
    "the two threads should": {"race"},
}
# These begin late by counting their calls, so it is also true that they keep state.
_COUNTING = {"gelu_late_forward", "gelu_late_backward"}


@dataclass(frozen=True)
class CauseScore:
    """How often one cause was named, and the kernels for which it was wrong."""

    cause: str
    named: int
    wrong: list[str]

    @property
    def precision(self) -> float:
        return 1 - len(self.wrong) / self.named


def score_causes(named: Iterable[tuple[Kernel, str]]) -> list[CauseScore]:
    """Scores each kernel's likely cause. One that is not listed here counts as wrong."""
    answers: dict[str, list[tuple[str, bool]]] = defaultdict(list)
    for kernel, text in named:
        kinds = {KINDS.get(kernel.name), "state" if kernel.name in _COUNTING else None}
        for cause in [words for words in _RIGHT_FOR if words in text] or [text]:
            answers[cause].append((kernel.name, bool(kinds & _RIGHT_FOR.get(cause, set()))))
    return [
        CauseScore(cause, len(each), [name for name, is_right in each if not is_right])
        for cause, each in sorted(answers.items(), key=lambda item: -len(item[1]))
    ]


def causes_table(scores: list[CauseScore]) -> str:
    lines = ["| Likely cause | Named | Right | Wrong for |", "|---|---|---|---|"]
    lines += [
        f"| {s.cause} | {s.named} | {s.precision:.0%} | {', '.join(sorted(set(s.wrong)))} |"
        for s in scores
    ]
    return "\n".join(lines)
