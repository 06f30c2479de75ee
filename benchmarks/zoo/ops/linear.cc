// x @ w + b, for x of [m, k] and w of [k, n].
#include "paddle/extension.h"

#include "arithmetic.h"
#include "zoo.h"

#define KERNELS(X) \
  X(linear_dot, correct, "A running dot product, then the bias") \
  X(linear_fma, correct, "Starts from the bias and accumulates with FMA") \
  X(linear_tf32, faulty, "Rounds its factors to 11 bits, as TF32 does") \
  X(linear_square_stride, faulty, \
    "Backward steps through w's rows by min(k, n), which is right when k >= n") \
  X(linear_bias_bwd_mean, faulty, "The bias's gradient is the mean over rows, not the sum") \
  X(linear_stale_weights, faulty, "Keeps a packed copy of w until w's size changes")

namespace {

using namespace zoo;
enum Variant { KERNELS(ZOO_ENUMERATOR) };

// The dot product of two strided vectors, added to `start`.
template <typename T>
T dot(Variant v, const T* a, int64_t a_step, const T* b, int64_t b_step, int64_t count,
      T start = 0) {
  T total = v == linear_fma ? start : 0;
  for (int64_t i = 0; i < count; ++i, a += a_step, b += b_step) {
    if (v == linear_fma) {
      total = std::fma(*a, *b, total);
    } else {
      total += v == linear_tf32 ? to_half(*a) * to_half(*b) : *a * *b;
    }
  }
  return v == linear_fma ? total : total + start;
}

template <typename T>
Tensors forward(Variant v, const Tensor& input, const Tensor& weight, const Tensor& bias) {
  const int64_t m = rows(input), k = width(input), n = width(weight);
  Tensor output = empty({m, n}, input);
  const T *x = data<T>(input), *w = data<T>(weight), *b = data<T>(bias);
  if (v == linear_stale_weights) {
    static std::vector<T> packed;
    if (int64_t(packed.size()) != k * n) packed.assign(w, w + k * n);
    w = packed.data();
  }
  return {tabulate<T>(output, [&](int64_t i) {
    return dot(v, x + i / n * k, 1, w + i % n, n, k, b[i % n]);
  })};
}

template <typename T>
Tensors backward(Variant v, const Tensor& input, const Tensor& weight, const Tensor& bias,
                 const Tensor& incoming) {
  const int64_t m = rows(input), k = width(input), n = width(weight);
  const int64_t stride = v == linear_square_stride ? std::min(k, n) : n;
  const T *x = data<T>(input), *w = data<T>(weight), *g = data<T>(incoming);
  Tensor dx = tabulate<T>(
      input, [&](int64_t i) { return dot(v, g + i / k * n, 1, w + i % k * stride, 1, n); });
  Tensor dw = tabulate<T>(weight, [&](int64_t i) { return dot(v, x + i / n, k, g + i % n, n, m); });
  Tensor db = tabulate<T>(bias, [&](int64_t j) {
    const T total = sum<T>(Order::running, m, [&](int64_t i) { return g[i * n + j]; });
    return v == linear_bias_bwd_mean && m > 0 ? total / m : total;
  });
  return {dx, dw, db};
}

Shapes shapes(const Shape& x, const Shape& w, const Shape&) { return {{x[0], w[1]}}; }
DataTypes dtypes(DataType x, DataType, DataType) { return {x}; }

}  // namespace

#define REGISTER(name, label, description) \
  PD_BUILD_OP(name) \
      .Inputs({"X", "W", "B"}) \
      .Outputs({"Out"}) \
      .SetKernelFn(ZOO_KERNEL(name, forward)) \
      .SetInferShapeFn(PD_INFER_SHAPE(shapes)) \
      .SetInferDtypeFn(PD_INFER_DTYPE(dtypes)); \
  PD_BUILD_GRAD_OP(name) \
      .Inputs({"X", "W", "B", paddle::Grad("Out")}) \
      .Outputs({paddle::Grad("X"), paddle::Grad("W"), paddle::Grad("B")}) \
      .SetKernelFn(ZOO_KERNEL(name, backward));

KERNELS(REGISTER)
