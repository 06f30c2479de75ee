// Layer norm: an optional bias, and two more outputs that save work for backward.
#include "paddle/extension.h"

#include "arithmetic.h"
#include "zoo.h"

#define KERNELS(X) \
  X(layer_norm_two_passes, correct, "Running sums for the mean, then for the variance") \
  X(layer_norm_welford, correct, "Welford's update") \
  X(layer_norm_pairwise, correct, "Two passes, summed pairwise") \
  X(layer_norm_one_pass, faulty, "The variance as E[x^2] - E[x]^2, clamped at 0") \
  X(layer_norm_unbiased, faulty, "Divides the variance by d - 1") \
  X(layer_norm_bwd_mean_term, faulty, "Backward leaves out the mean's contribution") \
  X(layer_norm_needs_bias, faulty, "Throws when the optional bias is absent") \
  X(layer_norm_no_bias_bwd, faulty, "Its gradient op has no output for the bias") \
  X(layer_norm_mean_shape, faulty, "InferShape gives Mean the shape of X")

namespace {

using namespace zoo;
enum Variant { KERNELS(ZOO_ENUMERATOR) };

using MaybeTensor = paddle::optional<Tensor>;

Order order(Variant v) { return v == layer_norm_pairwise ? Order::pairwise : Order::running; }

template <typename T>
std::pair<T, T> mean_and_variance(Variant v, const T* x, int64_t d) {
  if (v == layer_norm_welford) {
    T mean = 0, squares = 0;
    for (int64_t j = 0; j < d; ++j) {
      const T step = x[j] - mean;
      mean += step / (j + 1);
      squares += step * (x[j] - mean);
    }
    return {mean, squares / d};
  }
  const T mean = sum<T>(order(v), d, [&](int64_t j) { return x[j]; }) / d;
  if (v == layer_norm_one_pass) {
    const T squares = sum<T>(order(v), d, [&](int64_t j) { return x[j] * x[j]; });
    return {mean, std::max(squares / d - mean * mean, T(0))};
  }
  const T squares = sum<T>(order(v), d, [&](int64_t j) { return (x[j] - mean) * (x[j] - mean); });
  return {mean, squares / (v == layer_norm_unbiased && d > 1 ? d - 1 : d)};
}

template <typename T>
Tensors forward(Variant v, const Tensor& input, const Tensor& weight, const MaybeTensor& bias,
                float eps) {
  if (v == layer_norm_needs_bias) PD_CHECK(bias.is_initialized(), "Bias is not initialised.");
  const int64_t n = rows(input), d = width(input);
  Tensor output = empty(input.shape(), input);
  Tensor means = empty(leading(input.shape()), input), rstds = empty(means.shape(), input);
  const T *x = data<T>(input), *w = data<T>(weight), *b = bias ? data<T>(*bias) : nullptr;
  T *y = data<T>(output), *mean = data<T>(means), *rstd = data<T>(rstds);
  for (int64_t row = 0; row < n; ++row, x += d, y += d) {
    const auto [centre, variance] = mean_and_variance(v, x, d);
    mean[row] = centre;
    rstd[row] = 1 / std::sqrt(variance + eps);
    for (int64_t j = 0; j < d; ++j) y[j] = (x[j] - centre) * rstd[row] * w[j] + (b ? b[j] : 0);
  }
  return {output, means, rstds};
}

template <typename T>
Tensors backward(Variant v, const Tensor& input, const Tensor& weight, const MaybeTensor& bias,
                 const Tensor& means, const Tensor& rstds, const Tensor& incoming) {
  const int64_t n = rows(input), d = width(input);
  Tensor d_input = empty(input.shape(), input);
  Tensor d_weight = zeros({d}, input), d_bias = zeros({d}, input);
  const T *x = data<T>(input), *w = data<T>(weight), *g = data<T>(incoming);
  const T *mean = data<T>(means), *rstd = data<T>(rstds);
  T *dx = data<T>(d_input), *dw = data<T>(d_weight), *db = data<T>(d_bias);
  for (int64_t row = 0; row < n; ++row, x += d, g += d, dx += d) {
    const auto unit = [&](int64_t j) { return (x[j] - mean[row]) * rstd[row]; };
    T shift = sum<T>(order(v), d, [&](int64_t j) { return g[j] * w[j]; }) / d;
    if (v == layer_norm_bwd_mean_term) shift = 0;
    const T along = sum<T>(order(v), d, [&](int64_t j) { return g[j] * w[j] * unit(j); }) / d;
    for (int64_t j = 0; j < d; ++j) {
      dx[j] = rstd[row] * (g[j] * w[j] - shift - unit(j) * along);
      dw[j] += g[j] * unit(j);
      db[j] += g[j];
    }
  }
  if (v == layer_norm_no_bias_bwd) return {d_input, d_weight};
  return {d_input, d_weight, bias ? d_bias : Tensor()};
}

std::vector<std::string> gradients(Variant v) {
  if (v == layer_norm_no_bias_bwd) return {paddle::Grad("X"), paddle::Grad("W")};
  return {paddle::Grad("X"), paddle::Grad("W"), paddle::Grad(paddle::Optional("B"))};
}

Shapes shapes(Variant v, const Shape& x, const Shape&, const paddle::optional<Shape>&, float) {
  return {x, v == layer_norm_mean_shape ? x : leading(x), leading(x)};
}

DataTypes dtypes(DataType x, DataType, const paddle::optional<DataType>&) { return {x, x, x}; }

}  // namespace

#define REGISTER(name, label, description) \
  PD_BUILD_OP(name) \
      .Inputs({"X", "W", paddle::Optional("B")}) \
      .Outputs({"Out", "Mean", "Rstd"}) \
      .Attrs({"eps: float"}) \
      .SetKernelFn(ZOO_KERNEL(name, forward)) \
      .SetInferShapeFn(ZOO_SHAPE(name, shapes)) \
      .SetInferDtypeFn(PD_INFER_DTYPE(dtypes)); \
  PD_BUILD_GRAD_OP(name) \
      .Inputs({"X", "W", paddle::Optional("B"), "Mean", "Rstd", paddle::Grad("Out")}) \
      .Outputs(gradients(name)) \
      .SetKernelFn(ZOO_KERNEL(name, backward));

KERNELS(REGISTER)
