// RMS norm over the last axis, with a weight.
#include "paddle/extension.h"

#include "arithmetic.h"
#include "zoo.h"

#define KERNELS(X) \
  X(rms_running, correct, "Running sums") \
  X(rms_wide, correct, "Double accumulators along the row") \
  X(rms_lanes, correct, "Sums in 8 lanes") \
  X(rms_no_eps, faulty, "Leaves out eps") \
  X(rms_eps_outside, faulty, "Adds eps after the square root") \
  X(rms_fixed_eps, faulty, "Ignores its eps attribute and uses 1e-6") \
  X(rms_backward_no_eps, faulty, "Backward recomputes the norm without eps") \
  X(rms_overwrites_dw, faulty, \
    "Each row overwrites the weight's gradient, and does not add to it") \
  X(rms_dirty_dw, faulty, "Adds the weight's gradient to memory that was never cleared") \
  X(rms_dw_shape, faulty, "The weight's gradient has shape [1, d]") \
  X(rms_half_squares, faulty, "Rounds each square to half precision") \
  X(rms_float_norm, faulty_in_float64, "Takes the square root with sqrtf") \
  X(rms_overread, faulty, "Reads one weight past the end, and does not use it")

namespace {

using namespace zoo;
enum Variant { KERNELS(ZOO_ENUMERATOR) };

Order order(Variant v) {
  if (v == rms_wide) return Order::wide;
  return v == rms_lanes ? Order::lanes : Order::running;
}

template <typename T>
T inverse_norm(Variant v, const T* x, int64_t d, T eps) {
  const T mean = sum<T>(order(v), d, [&](int64_t j) {
    return v == rms_half_squares ? to_half(x[j] * x[j]) : x[j] * x[j];
  }) / d;
  if (v == rms_no_eps) eps = 0;
  if (v == rms_fixed_eps) eps = 1e-6f;
  if (v == rms_eps_outside) return 1 / (std::sqrt(mean) + eps);
  if (v == rms_float_norm) return 1 / T(sqrtf(mean + eps));
  return 1 / std::sqrt(mean + eps);
}

template <typename T>
Tensors forward(Variant v, const Tensor& input, const Tensor& weight, float eps) {
  const int64_t n = rows(input), d = width(input);
  Tensor output = empty(input.shape(), input);
  const T *x = data<T>(input), *w = data<T>(weight);
  T* y = data<T>(output);
  if (v == rms_overread && d > 0) [[maybe_unused]] volatile T prefetched = w[d];
  for (int64_t row = 0; row < n; ++row, x += d, y += d) {
    const T r = inverse_norm<T>(v, x, d, eps);
    for (int64_t j = 0; j < d; ++j) y[j] = x[j] * r * w[j];
  }
  return {output};
}

template <typename T>
Tensors backward(Variant v, const Tensor& input, const Tensor& weight, const Tensor& incoming,
                 float eps) {
  const int64_t n = rows(input), d = width(input);
  const Shape w_shape = v == rms_dw_shape ? Shape{1, d} : Shape{d};
  Tensor d_input = empty(input.shape(), input);
  Tensor d_weight = v == rms_dirty_dw ? empty(w_shape, weight) : zeros(w_shape, weight);
  const T *x = data<T>(input), *w = data<T>(weight), *g = data<T>(incoming);
  T *dx = data<T>(d_input), *dw = data<T>(d_weight);
  for (int64_t row = 0; row < n; ++row, x += d, g += d, dx += d) {
    const T r = inverse_norm<T>(v, x, d, v == rms_backward_no_eps ? 0 : eps);
    const T along = sum<T>(order(v), d, [&](int64_t j) { return g[j] * w[j] * (x[j] * r); }) / d;
    for (int64_t j = 0; j < d; ++j) {
      dx[j] = r * (g[j] * w[j] - x[j] * r * along);
      dw[j] = (v == rms_overwrites_dw ? 0 : dw[j]) + g[j] * (x[j] * r);
    }
  }
  return {d_input, d_weight};
}

Shapes shapes(const Shape& x, const Shape&, float) { return {x}; }
DataTypes dtypes(DataType x, DataType) { return {x}; }

}  // namespace

#define REGISTER(name, label, description) \
  PD_BUILD_OP(name) \
      .Inputs({"X", "W"}) \
      .Outputs({"Out"}) \
      .Attrs({"eps: float"}) \
      .SetKernelFn(ZOO_KERNEL(name, forward)) \
      .SetInferShapeFn(PD_INFER_SHAPE(shapes)) \
      .SetInferDtypeFn(PD_INFER_DTYPE(dtypes)); \
  PD_BUILD_GRAD_OP(name) \
      .Inputs({"X", "W", paddle::Grad("Out")}) \
      .Outputs({paddle::Grad("X"), paddle::Grad("W")}) \
      .Attrs({"eps: float"}) \
      .SetKernelFn(ZOO_KERNEL(name, backward));

KERNELS(REGISTER)
