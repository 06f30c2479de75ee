"""Edits that plant faults in a copy of kernels/: the file, the correct text and the faulty text."""

_RELU_FORWARD = "{ return {kernels::map(kernels::Relu{}, x)}; }"
_RELU_BACKWARD = "  return {kernels::map(kernels::ReluGradient{}, out, grad_out)};"
_RELU_DOUBLE_BACKWARD = "kernels::map(kernels::ReluGradient{}, out, grad_grad_x)"

LAST_ROW = [
    # The last row of a batch gets no gradient, so it matters how a batch is split.
    (
        "ops/relu.cc",
        _RELU_BACKWARD,
        """Tensor grad = kernels::map(kernels::ReluGradient{}, out, grad_out);
        const int64_t width = x.shape().back();
        std::fill_n(grad.data<float>() + grad.numel() - width, width, 0.0f);
        return {grad};""",
    ),
]

# Each is in another op or file, so one run shows them all.
COMMON = [
    *LAST_ROW,
    ("ops/tanh.h", "T(4) * logistic", "T(4.004) * logistic"),
    ("ops/gelu.h", "0.044715", "0.0447"),
    ("ops/gather.cc", "PD_INFER_SHAPE(infer_shape)", "PD_INFER_SHAPE(like_the_table)"),
    (
        "ops/gather.cc",
        "std::vector<DataType> infer_dtype",
        "std::vector<Shape> like_the_table(const Shape& table, const Shape&) { return {table}; }\n"
        "std::vector<DataType> infer_dtype",
    ),
    ("ops/lamb.cc", "direction[i] += double(decay) * w[i];", ""),
    ("ops/distance.cc", "std::fabs(gap) - 0.5", "std::fabs(gap)"),
    # As fair a draw as before, but another one.
    ("ops/bernoulli.cc", "uniform < chances[i]", "1 - uniform <= chances[i]"),
    ("models.py", "= paddle.nn.functional.tanh", "= ops.custom_tanh"),
    ("wrappers.py", 'x if triangle == "L" else x.mT', "x"),
    ("wrappers.py", "paddle.sparse.coalesce(", "("),
    ("lenet.py", "BITS = 8", "BITS = 2"),
]

# These show in one place only, where those above would hide them.
NARROW = [
    # A path for wide rows takes four at a time, which is the batch in training, and drops the rest.
    (
        "ops/relu.cc",
        _RELU_FORWARD,
        """{
        Tensor out = kernels::map(kernels::Relu{}, x);
        if (x.shape().size() == 2 && x.shape()[1] == 64 && x.dtype() == paddle::DataType::FLOAT32)
          std::fill(out.data<float>() + x.shape()[0] / 4 * 256, out.data<float>() + x.numel(), 0);
        return {out};
        }""",
    ),
    ("ops/relu.cc", _RELU_DOUBLE_BACKWARD, "grad_grad_x * 1.0"),
    (
        "ops/tanh.cc",
        "{ return {kernels::map(kernels::Tanh{}, x)}; }",
        """{
        Tensor out = kernels::map(kernels::Tanh{}, x);
        if (x.dtype() == paddle::DataType::FLOAT16)
          for (int64_t i = 0; i < x.numel(); ++i) static_cast<uint16_t*>(out.data())[i] &= ~63;
        return {out};
        }""",
    ),
]

# Paddle 2.6 does not define this macro.
ON_PADDLE_3_ALONE = [
    (
        "ops/relu.cc",
        _RELU_BACKWARD,
        f"#ifdef PD_INFER_SPMD_RULE\nreturn {{grad_out * 1.0}};\n#endif\n{_RELU_BACKWARD}",
    )
]
