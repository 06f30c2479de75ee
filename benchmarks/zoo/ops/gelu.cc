// GELU in its exact form: constants, precision, and faults that begin late.
#include "paddle/extension.h"

#include "arithmetic.h"
#include "zoo.h"

#define KERNELS(X) \
  X(gelu_erf, correct, "x * (1 + erf(x / sqrt 2)) / 2") \
  X(gelu_erfc, correct, "x * erfc(-x / sqrt 2) / 2") \
  X(gelu_in_double, correct, "Computes in double and rounds once") \
  X(gelu_short_constant, faulty, "1 / sqrt 2 is 0.7071") \
  X(gelu_short_bwd_constant, faulty, "1 / sqrt(2 pi) is 0.3989 in backward") \
  X(gelu_bwd_scale, faulty, "The gradient is 1.0001 times too large") \
  X(gelu_approximate, faulty, "Uses the tanh approximation in place of erf") \
  X(gelu_half_cdf, faulty, "Rounds the normal CDF to half precision") \
  X(gelu_float_temporary, faulty_in_float64, "Holds the normal CDF in a float") \
  X(gelu_float_constant, faulty_in_float64, "1 / sqrt 2 is a float literal") \
  X(gelu_late_forward, faulty_in_training, "Rounds its output to half precision from call 200 on") \
  X(gelu_late_backward, faulty_in_training, \
    "The gradient is 1.001 times too large from call 200 on") \
  X(gelu_trained_bwd_scale, faulty_in_training, \
    "The gradient is 1.0001 times too large, under Adam")

namespace {

using namespace zoo;
enum Variant { KERNELS(ZOO_ENUMERATOR) };

template <typename T>
T cdf(Variant v, T x) {
  T scale = M_SQRT1_2;
  if (v == gelu_short_constant) scale = 0.7071;
  if (v == gelu_float_constant) scale = 0.70710678118654752f;
  if (v == gelu_erfc) return std::erfc(-x * scale) / 2;
  if (v == gelu_approximate) {
    return (1 + std::tanh(T(M_2_SQRTPI * M_SQRT1_2) * (x + T(0.044715) * x * x * x))) / 2;
  }
  const T p = (1 + std::erf(x * scale)) / 2;
  if (v == gelu_half_cdf) return to_half(p);
  if (v == gelu_float_temporary) return float(p);
  return p;
}

template <typename T>
T derivative(Variant v, T x) {
  const T peak = v == gelu_short_bwd_constant ? 0.3989 : M_2_SQRTPI * M_SQRT1_2 / 2;
  return cdf(v, x) + x * peak * std::exp(-x * x / 2);
}

template <typename T>
Tensors forward(Variant v, const Tensor& input) {
  static int calls = 0;
  const bool late = v == gelu_late_forward && ++calls >= 200;
  const T* x = data<T>(input);
  return {tabulate<T>(input, [&](int64_t i) -> T {
    if (v == gelu_in_double) return x[i] * cdf<double>(v, x[i]);
    const T out = x[i] * cdf(v, x[i]);
    return late ? to_half(out) : out;
  })};
}

template <typename T>
Tensors backward(Variant v, const Tensor& input, const Tensor&, const Tensor& incoming) {
  static int calls = 0;
  T factor = v == gelu_bwd_scale || v == gelu_trained_bwd_scale ? 1.0001 : 1;
  if (v == gelu_late_backward && ++calls >= 200) factor = 1.001;
  const T *x = data<T>(input), *g = data<T>(incoming);
  return {tabulate<T>(input, [&](int64_t i) -> T {
    if (v == gelu_in_double) return g[i] * derivative<double>(v, x[i]);
    return factor * g[i] * derivative(v, x[i]);
  })};
}

}  // namespace

KERNELS(ZOO_REGISTER_UNARY)
