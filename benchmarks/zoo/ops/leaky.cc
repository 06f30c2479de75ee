// Leaky relu: an attribute, a double gradient, and faults of memory and registration.
#include "paddle/extension.h"

#include "zoo.h"

#define KERNELS(X) \
  X(leaky_select, correct, "Selects between x and slope * x") \
  X(leaky_max_plus_min, correct, "max(x, 0) + slope * min(x, 0)") \
  X(leaky_tail, faulty, "Never writes the elements after the last full block of 8") \
  X(leaky_unaligned_head, faulty, "Skips the elements before the input's first 16-byte boundary") \
  X(leaky_ge_at_zero, faulty, "Backward tests x >= 0") \
  X(leaky_fixed_slope, faulty, "Backward always uses the default slope, 0.01") \
  X(leaky_max_form, faulty, "max(x, slope * x), which is wrong for a slope above 1") \
  X(leaky_second_order, faulty, "The double gradient leaves out the slope") \
  X(leaky_writes_input, faulty, "Forward also stores its result in its input") \
  X(leaky_writes_bwd, faulty, "Backward also stores its result in the incoming gradient") \
  X(leaky_exits, faulty, "Calls exit(0) on a tensor of more than 3 dimensions") \
  X(leaky_no_backward, faulty, "Registers no gradient op") \
  X(leaky_swapped_shape, faulty, "InferShape swaps the first and last sizes") \
  X(leaky_float_dtype, faulty_in_float64, "InferDtype always says float32") \
  X(leaky_overrun, faulty, "Writes one element past the end of its output")

namespace {

using namespace zoo;
enum Variant { KERNELS(ZOO_ENUMERATOR) };

template <typename T>
Tensors forward(Variant v, const Tensor& input, float slope) {
  if (v == leaky_exits && input.shape().size() > 3) std::exit(0);
  Tensor output = empty(input.shape(), input);
  T *x = data<T>(input), *out = data<T>(output);
  const T s = slope;
  int64_t from = 0, to = input.numel();
  if (v == leaky_tail) to -= to % 8;
  if (v == leaky_unaligned_head) from = -reinterpret_cast<uintptr_t>(x) % 16 / sizeof(T);
  for (int64_t i = from; i < to; ++i) {
    if (v == leaky_max_plus_min) {
      out[i] = std::max(x[i], T(0)) + s * std::min(x[i], T(0));
    } else if (v == leaky_max_form) {
      out[i] = std::max(x[i], s * x[i]);
    } else {
      out[i] = x[i] > 0 ? x[i] : s * x[i];
    }
    if (v == leaky_writes_input) x[i] = out[i];
  }
  if (v == leaky_overrun && to > 0) out[to] = 0;
  return {output};
}

template <typename T>
Tensors backward(Variant v, const Tensor& input, const Tensor& incoming, float slope) {
  T *x = data<T>(input), *g = data<T>(incoming);
  const T s = v == leaky_fixed_slope ? 0.01f : slope;
  return {tabulate<T>(input, [&](int64_t i) {
    const bool on = v == leaky_ge_at_zero ? x[i] >= 0 : x[i] > 0;
    const T gradient = on ? g[i] : s * g[i];
    if (v == leaky_writes_bwd) g[i] = gradient;
    return gradient;
  })};
}

template <typename T>
Tensors double_backward(Variant v, const Tensor& input, const Tensor& incoming, float slope) {
  const T *x = data<T>(input), *gg = data<T>(incoming);
  const T s = v == leaky_second_order ? 0 : slope;
  return {tabulate<T>(input, [&](int64_t i) { return x[i] > 0 ? gg[i] : s * gg[i]; })};
}

Shapes shapes(Variant v, const Shape& x, float) {
  Shape out = x;
  if (v == leaky_swapped_shape && !out.empty()) std::swap(out.front(), out.back());
  return {out};
}

Shapes double_backward_shapes(const Shape& x, const Shape&, float) { return {x}; }

DataTypes dtypes(Variant v, DataType x) { return {v == leaky_float_dtype ? DataType::FLOAT32 : x}; }

// The macros for gradient ops cannot be made conditional, so this does what they do.
bool register_gradients(const char* name, paddle::KernelFunc once, paddle::KernelFunc twice) {
  paddle::OpMetaInfoBuilder(name, 1)
      .Inputs({"X", paddle::Grad("Out")})
      .Outputs({paddle::Grad("X")})
      .Attrs({"slope: float"})
      .SetKernelFn(once);
  paddle::OpMetaInfoBuilder(name, 2)
      .Inputs({"X", paddle::Grad(paddle::Grad("X"))})
      .Outputs({paddle::Grad(paddle::Grad("Out"))})
      .Attrs({"slope: float"})
      .SetKernelFn(twice)
      .SetInferShapeFn(PD_INFER_SHAPE(double_backward_shapes));
  return true;
}

}  // namespace

#define REGISTER(name, label, description) \
  PD_BUILD_OP(name) \
      .Inputs({"X"}) \
      .Outputs({"Out"}) \
      .Attrs({"slope: float"}) \
      .SetKernelFn(ZOO_KERNEL(name, forward)) \
      .SetInferShapeFn(ZOO_SHAPE(name, shapes)) \
      .SetInferDtypeFn(ZOO_DTYPE(name, dtypes)); \
  static bool name##_has_gradients = \
      name != leaky_no_backward && \
      register_gradients(#name, ZOO_KERNEL(name, backward), ZOO_KERNEL(name, double_backward));

KERNELS(REGISTER)
