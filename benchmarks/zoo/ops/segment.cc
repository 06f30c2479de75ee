// Sums of consecutive rows, whose bounds are given as in a CSR matrix.
#include "paddle/extension.h"

#include "arithmetic.h"
#include "zoo.h"

#define KERNELS(X) \
  X(segment_reversed, correct, "Adds each segment from its last row to its first") \
  X(segment_kahan, correct, "Kahan sums") \
  X(segment_skips_empty, faulty, "Never writes the sum of an empty segment") \
  X(segment_capped, faulty, "Adds at most 256 rows of a segment") \
  X(segment_bwd_mean, faulty, "Backward divides by the segment's length, as for a mean")

namespace {

using namespace zoo;
enum Variant { KERNELS(ZOO_ENUMERATOR) };

template <typename T>
Tensors forward(Variant v, const Tensor& source, const Tensor& bounds) {
  const int64_t segments = bounds.numel() - 1, d = width(source), *at = data<int64_t>(bounds);
  const Order order = v == segment_kahan ? Order::kahan : Order::reversed;
  Tensor output = empty({segments, d}, source);
  const T* x = data<T>(source);
  T* out = data<T>(output);
  for (int64_t s = 0; s < segments; ++s) {
    int64_t length = at[s + 1] - at[s];
    if (v == segment_skips_empty && length == 0) continue;
    if (v == segment_capped) length = std::min<int64_t>(length, 256);
    for (int64_t j = 0; j < d; ++j) {
      out[s * d + j] = sum<T>(order, length, [&](int64_t i) { return x[(at[s] + i) * d + j]; });
    }
  }
  return {output};
}

template <typename T>
Tensors backward(Variant v, const Tensor& source, const Tensor& bounds, const Tensor& incoming) {
  const int64_t segments = bounds.numel() - 1, d = width(source), *at = data<int64_t>(bounds);
  Tensor gradient = zeros(source.shape(), source);
  const T* g = data<T>(incoming);
  T* dx = data<T>(gradient);
  for (int64_t s = 0; s < segments; ++s) {
    const T divisor = v == segment_bwd_mean ? at[s + 1] - at[s] : 1;
    for (int64_t i = at[s]; i < at[s + 1]; ++i) {
      for (int64_t j = 0; j < d; ++j) dx[i * d + j] = g[s * d + j] / divisor;
    }
  }
  return {gradient};
}

Shapes shapes(const Shape& source, const Shape& bounds) {
  return {{bounds[0] < 0 ? -1 : bounds[0] - 1, source[1]}};
}

DataTypes dtypes(DataType source, DataType) { return {source}; }

}  // namespace

#define REGISTER(name, label, description) \
  PD_BUILD_OP(name) \
      .Inputs({"Source", "Bounds"}) \
      .Outputs({"Out"}) \
      .SetKernelFn(ZOO_KERNEL(name, forward)) \
      .SetInferShapeFn(PD_INFER_SHAPE(shapes)) \
      .SetInferDtypeFn(PD_INFER_DTYPE(dtypes)); \
  PD_BUILD_GRAD_OP(name) \
      .Inputs({"Source", "Bounds", paddle::Grad("Out")}) \
      .Outputs({paddle::Grad("Source")}) \
      .SetKernelFn(ZOO_KERNEL(name, backward));

KERNELS(REGISTER)
