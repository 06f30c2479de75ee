// SwiGLU, silu(gate) * up: two inputs, and crashes at some widths.
#include "paddle/extension.h"

#include <csignal>

#include "arithmetic.h"
#include "zoo.h"

#define KERNELS(X) \
  X(swiglu_divide, correct, "The sigmoid as 1 / (1 + exp(-x))") \
  X(swiglu_two_branches, correct, "The sigmoid from exp(-|x|), by the sign of x") \
  X(swiglu_swapped, faulty, "Returns its two gradients in the wrong order") \
  X(swiglu_bwd_term, faulty, "The gate's gradient lacks the sigmoid's own derivative") \
  X(swiglu_bfloat16, faulty, "Rounds silu(gate) to bfloat16") \
  X(swiglu_crash_3420, faulty, "Crashes at width 3,420") \
  X(swiglu_crash_ragged, faulty, "Backward crashes on widths above 1,024 that 4 does not divide") \
  X(swiglu_no_infer_shape, faulty, "Has two inputs and no InferShape")

namespace {

using namespace zoo;
enum Variant { KERNELS(ZOO_ENUMERATOR) };

template <typename T>
T sigmoid(Variant v, T x) {
  if (v != swiglu_two_branches) return 1 / (1 + std::exp(-x));
  const T e = std::exp(-std::abs(x));
  return (x >= 0 ? 1 : e) / (1 + e);
}

template <typename T>
Tensors forward(Variant v, const Tensor& gate, const Tensor& up) {
  if (v == swiglu_crash_3420 && width(gate) == 3420) std::raise(SIGSEGV);
  const T *x = data<T>(gate), *u = data<T>(up);
  return {tabulate<T>(gate, [&](int64_t i) {
    const T silu = x[i] * sigmoid(v, x[i]);
    return (v == swiglu_bfloat16 ? to_bfloat16(silu) : silu) * u[i];
  })};
}

template <typename T>
Tensors backward(Variant v, const Tensor& gate, const Tensor& up, const Tensor& incoming) {
  if (v == swiglu_crash_ragged && width(gate) > 1024 && width(gate) % 4) std::raise(SIGSEGV);
  const T *x = data<T>(gate), *u = data<T>(up), *g = data<T>(incoming);
  Tensor d_gate = tabulate<T>(gate, [&](int64_t i) {
    const T s = sigmoid(v, x[i]);
    return g[i] * u[i] * (v == swiglu_bwd_term ? s : s * (1 + x[i] * (1 - s)));
  });
  Tensor d_up = tabulate<T>(gate, [&](int64_t i) { return g[i] * x[i] * sigmoid(v, x[i]); });
  if (v == swiglu_swapped) return {d_up, d_gate};
  return {d_gate, d_up};
}

Shapes shapes(const Shape& gate, const Shape&) { return {gate}; }
DataTypes dtypes(DataType gate, DataType) { return {gate}; }

}  // namespace

#define REGISTER(name, label, description) \
  PD_BUILD_OP(name) \
      .Inputs({"Gate", "Up"}) \
      .Outputs({"Out"}) \
      .SetKernelFn(ZOO_KERNEL(name, forward)) \
      .SetInferShapeFn(name == swiglu_no_infer_shape ? nullptr : PD_INFER_SHAPE(shapes)) \
      .SetInferDtypeFn(PD_INFER_DTYPE(dtypes)); \
  PD_BUILD_GRAD_OP(name) \
      .Inputs({"Gate", "Up", paddle::Grad("Out")}) \
      .Outputs({paddle::Grad("Gate"), paddle::Grad("Up")}) \
      .SetKernelFn(ZOO_KERNEL(name, backward));

KERNELS(REGISTER)
