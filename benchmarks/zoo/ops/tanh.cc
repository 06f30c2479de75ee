// tanh, with a double gradient that has two outputs.
#include "paddle/extension.h"

#include "zoo.h"

#define KERNELS(X) \
  X(tanh_recomputed, correct, "The gradient as 1 / cosh(x)^2") \
  X(tanh_through_expm1, correct, "From expm1(-2|x|), with the gradient as 1 - tanh(x)^2") \
  X(tanh_saturates, faulty, "Returns 1 or -1 once |x| passes 5") \
  X(tanh_linear_near_zero, faulty, "Returns x while |x| is below 0.02") \
  X(tanh_second_order, faulty, "The second derivative lacks its factor of 2")

namespace {

using namespace zoo;
enum Variant { KERNELS(ZOO_ENUMERATOR) };

template <typename T>
T value(Variant v, T x) {
  if (v == tanh_through_expm1) {
    const T e = std::expm1(-2 * std::abs(x));
    return std::copysign(-e / (2 + e), x);
  }
  if (v == tanh_saturates && std::abs(x) > 5) return std::copysign(T(1), x);
  if (v == tanh_linear_near_zero && std::abs(x) < T(0.02)) return x;
  return std::tanh(x);
}

template <typename T>
T derivative(Variant v, T x) {
  if (v == tanh_recomputed) return 1 / std::cosh(x) / std::cosh(x);
  const T y = value(v, x);
  return 1 - y * y;
}

template <typename T>
Tensors forward(Variant v, const Tensor& input) {
  const T* x = data<T>(input);
  return {tabulate<T>(input, [&](int64_t i) { return value(v, x[i]); })};
}

template <typename T>
Tensors backward(Variant v, const Tensor& input, const Tensor& incoming) {
  const T *x = data<T>(input), *g = data<T>(incoming);
  return {tabulate<T>(input, [&](int64_t i) { return g[i] * derivative(v, x[i]); })};
}

template <typename T>
Tensors double_backward(Variant v, const Tensor& input, const Tensor& incoming,
                        const Tensor& second) {
  const T *x = data<T>(input), *g = data<T>(incoming), *gg = data<T>(second);
  const T factor = v == tanh_second_order ? -1 : -2;
  Tensor d_x = tabulate<T>(input, [&](int64_t i) {
    return factor * value(v, x[i]) * derivative(v, x[i]) * g[i] * gg[i];
  });
  return {d_x, tabulate<T>(input, [&](int64_t i) { return gg[i] * derivative(v, x[i]); })};
}

Shapes double_backward_shapes(const Shape& x, const Shape&, const Shape&) { return {x, x}; }

}  // namespace

#define REGISTER(name, label, description) \
  ZOO_FORWARD(name, same_shape) \
  PD_BUILD_GRAD_OP(name) \
      .Inputs({"X", paddle::Grad("Out")}) \
      .Outputs({paddle::Grad("X")}) \
      .SetKernelFn(ZOO_KERNEL(name, backward)); \
  PD_BUILD_DOUBLE_GRAD_OP(name) \
      .Inputs({"X", paddle::Grad("Out"), paddle::Grad(paddle::Grad("X"))}) \
      .Outputs({paddle::New(paddle::Grad("X")), paddle::Grad(paddle::Grad("Out"))}) \
      .SetKernelFn(ZOO_KERNEL(name, double_backward)) \
      .SetInferShapeFn(PD_INFER_SHAPE(double_backward_shapes));

KERNELS(REGISTER)
