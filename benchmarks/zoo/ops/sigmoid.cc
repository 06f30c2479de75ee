// The logistic sigmoid.
#include "paddle/extension.h"

#include "zoo.h"

#define KERNELS(X) \
  X(sigmoid_saved_output, correct, "1 / (1 + exp(-x)), with the gradient from the saved output") \
  X(sigmoid_through_tanh, correct, "(1 + tanh(x / 2)) / 2") \
  X(sigmoid_overflow, faulty, "exp(x) / (1 + exp(x)), which is NaN for large x") \
  X(sigmoid_clamped, faulty, "Clamps x to [-10, 10]") \
  X(sigmoid_bwd_without_x, faulty, "The gradient op does not take X, which static mode needs")

namespace {

using namespace zoo;
enum Variant { KERNELS(ZOO_ENUMERATOR) };

template <typename T>
Tensors forward(Variant v, const Tensor& input) {
  const T* x = data<T>(input);
  return {tabulate<T>(input, [&](int64_t i) -> T {
    if (v == sigmoid_through_tanh) return (1 + std::tanh(x[i] / 2)) / 2;
    if (v == sigmoid_overflow) return std::exp(x[i]) / (1 + std::exp(x[i]));
    return 1 / (1 + std::exp(v == sigmoid_clamped ? -std::clamp<T>(x[i], -10, 10) : -x[i]));
  })};
}

template <typename T>
Tensors from_output(Variant, const Tensor& output, const Tensor& incoming) {
  const T *y = data<T>(output), *g = data<T>(incoming);
  return {tabulate<T>(output, [&](int64_t i) { return g[i] * y[i] * (1 - y[i]); })};
}

template <typename T>
Tensors backward(Variant v, const Tensor&, const Tensor& output, const Tensor& incoming) {
  return from_output<T>(v, output, incoming);
}

std::vector<std::string> backward_inputs(Variant v) {
  if (v == sigmoid_bwd_without_x) return {"Out", paddle::Grad("Out")};
  return {"X", "Out", paddle::Grad("Out")};
}

}  // namespace

#define REGISTER(name, label, description) \
  ZOO_FORWARD(name, same_shape) \
  PD_BUILD_GRAD_OP(name) \
      .Inputs(backward_inputs(name)) \
      .Outputs({paddle::Grad("X")}) \
      .SetKernelFn(name == sigmoid_bwd_without_x ? ZOO_KERNEL(name, from_output) \
                                                  : ZOO_KERNEL(name, backward));

KERNELS(REGISTER)
