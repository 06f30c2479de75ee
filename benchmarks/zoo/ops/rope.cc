// Rotary embedding of queries and keys, [batch, position, head, d], with two outputs.
#include "paddle/extension.h"

#include "zoo.h"

#define KERNELS(X) \
  X(rope_plain, correct, "Two products and a sum") \
  X(rope_fma, correct, "One product and an FMA") \
  X(rope_bwd_sign, faulty, "Backward rotates forwards, not back") \
  X(rope_bwd_layout, faulty, "Backward ignores the interleaved attribute") \
  X(rope_position, faulty, "The position lacks its division by the number of heads") \
  X(rope_first_bwd, faulty, "Backward uses the queries' incoming gradient for the keys too") \
  X(rope_unused_output, faulty, "Backward crashes when an output was not used") \
  X(rope_float_angle, faulty_in_float64, "Computes the angle in float")

namespace {

using namespace zoo;
enum Variant { KERNELS(ZOO_ENUMERATOR) };

template <typename T>
Tensor rotate(Variant v, const Tensor& input, float base, bool interleaved, T direction) {
  const Shape shape = input.shape();
  const int64_t n = rows(input), positions = shape[1], heads = shape[2], d = shape[3];
  std::vector<double> frequencies(d / 2);
  for (int64_t j = 0; j < d / 2; ++j) frequencies[j] = std::pow(double(base), -2.0 * j / d);
  Tensor output = empty(shape, input);
  const T* x = data<T>(input);
  T* y = data<T>(output);
  for (int64_t row = 0; row < n; ++row, x += d, y += d) {
    const int64_t position = (v == rope_position ? row : row / heads) % positions;
    for (int64_t j = 0; j < d / 2; ++j) {
      double angle = position * frequencies[j];
      if (v == rope_float_angle) angle = float(angle);
      const T c = std::cos(angle), s = direction * std::sin(angle);
      const int64_t a = interleaved ? 2 * j : j, b = interleaved ? a + 1 : j + d / 2;
      y[a] = v == rope_fma ? std::fma(x[a], c, -x[b] * s) : x[a] * c - x[b] * s;
      y[b] = v == rope_fma ? std::fma(x[b], c, x[a] * s) : x[b] * c + x[a] * s;
    }
  }
  return output;
}

template <typename T>
Tensors forward(Variant v, const Tensor& q, const Tensor& k, float base, bool interleaved) {
  return {rotate<T>(v, q, base, interleaved, 1), rotate<T>(v, k, base, interleaved, 1)};
}

template <typename T>
Tensors backward(Variant v, const Tensor& q, const Tensor& k, const Tensor& g_q, const Tensor& g_k,
                 float base, bool interleaved) {
  if (v == rope_bwd_layout) interleaved = false;
  const auto back = [&](const Tensor& x, const Tensor& g) {
    // Paddle passes an undefined tensor as the gradient of an output that the loss did not use.
    if (v != rope_unused_output && !g.defined()) return zeros(x.shape(), x);
    return rotate<T>(v, g, base, interleaved, v == rope_bwd_sign ? 1 : -1);
  };
  return {back(q, g_q), back(k, v == rope_first_bwd ? g_q : g_k)};
}

Shapes shapes(const Shape& q, const Shape& k, float, bool) { return {q, k}; }
DataTypes dtypes(DataType q, DataType k) { return {q, k}; }

}  // namespace

#define REGISTER(name, label, description) \
  PD_BUILD_OP(name) \
      .Inputs({"Q", "K"}) \
      .Outputs({"OutQ", "OutK"}) \
      .Attrs({"base: float", "interleaved: bool"}) \
      .SetKernelFn(ZOO_KERNEL(name, forward)) \
      .SetInferShapeFn(PD_INFER_SHAPE(shapes)) \
      .SetInferDtypeFn(PD_INFER_DTYPE(dtypes)); \
  PD_BUILD_GRAD_OP(name) \
      .Inputs({"Q", "K", paddle::Grad("OutQ"), paddle::Grad("OutK")}) \
      .Outputs({paddle::Grad("Q"), paddle::Grad("K")}) \
      .Attrs({"base: float", "interleaved: bool"}) \
      .SetKernelFn(ZOO_KERNEL(name, backward));

KERNELS(REGISTER)
