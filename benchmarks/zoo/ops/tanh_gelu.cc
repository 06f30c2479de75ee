// GELU in its tanh form.
#include "paddle/extension.h"

#include "zoo.h"

#define KERNELS(X) \
  X(tanh_gelu_fma, correct, "std::tanh of a polynomial evaluated with FMA") \
  X(tanh_gelu_through_exp, correct, "tanh(u) as 1 - 2 / (exp(2u) + 1)") \
  X(tanh_gelu_short_cubic, faulty, "The cubic's coefficient is 0.0447") \
  X(tanh_gelu_bwd_cubic, faulty, "Backward lacks the 3 in the cubic's derivative") \
  X(tanh_gelu_unclamped, faulty, "tanh(u) as (exp(2u) - 1) / (exp(2u) + 1), with no clamp on u")

namespace {

using namespace zoo;
enum Variant { KERNELS(ZOO_ENUMERATOR) };

template <typename T>
constexpr T kScale = M_2_SQRTPI * M_SQRT1_2;

template <typename T>
T cubic(Variant v) {
  return v == tanh_gelu_short_cubic ? 0.0447 : 0.044715;
}

template <typename T>
T gate(Variant v, T x) {
  if (v == tanh_gelu_fma) return std::tanh(kScale<T> * x * std::fma(cubic<T>(v) * x, x, T(1)));
  const T u = kScale<T> * (x + cubic<T>(v) * x * x * x);
  if (v == tanh_gelu_through_exp) return 1 - 2 / (std::exp(2 * u) + 1);
  if (v == tanh_gelu_unclamped) return (std::exp(2 * u) - 1) / (std::exp(2 * u) + 1);
  return std::tanh(u);
}

template <typename T>
Tensors forward(Variant v, const Tensor& input) {
  const T* x = data<T>(input);
  return {tabulate<T>(input, [&](int64_t i) { return x[i] / 2 * (1 + gate(v, x[i])); })};
}

template <typename T>
Tensors backward(Variant v, const Tensor& input, const Tensor&, const Tensor& incoming) {
  const T *x = data<T>(input), *g = data<T>(incoming);
  const T square = (v == tanh_gelu_bwd_cubic ? 1 : 3) * cubic<T>(v);
  return {tabulate<T>(input, [&](int64_t i) {
    const T t = gate(v, x[i]), inner = kScale<T> * (1 + square * x[i] * x[i]);
    return g[i] * ((1 + t) / 2 + x[i] / 2 * (1 - t * t) * inner);
  })};
}

}  // namespace

KERNELS(ZOO_REGISTER_UNARY)
