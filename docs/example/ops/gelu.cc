// GELU and its gradient in float32: the op that the manual checks.
#include "paddle/extension.h"

#include <cmath>

using paddle::Tensor;

constexpr float kInverseRoot2 = 0.70710678f;
constexpr float kInverseRoot2Pi = 0.39894228f;

static float cdf(float x) { return 0.5f * std::erfc(-x * kInverseRoot2); }
static float pdf(float x) { return kInverseRoot2Pi * std::exp(-0.5f * x * x); }

std::vector<Tensor> forward(const Tensor& x) {
  Tensor out = paddle::empty_like(x);
  const float* in = x.data<float>();
  float* result = out.data<float>();
  for (int64_t i = 0, n = x.numel(); i < n; ++i) result[i] = in[i] * cdf(in[i]);
  return {out};
}

std::vector<Tensor> backward(const Tensor& x, const Tensor& grad_out) {
  Tensor grad_x = paddle::empty_like(x);
  const float *in = x.data<float>(), *incoming = grad_out.data<float>();
  float* result = grad_x.data<float>();
  for (int64_t i = 0, n = x.numel(); i < n; ++i)
    result[i] = incoming[i] * (cdf(in[i]) + in[i] * pdf(in[i]));
  return {grad_x};
}

PD_BUILD_OP(my_gelu).Inputs({"X"}).Outputs({"Out"}).SetKernelFn(PD_KERNEL(forward));

PD_BUILD_GRAD_OP(my_gelu)
    .Inputs({"X", paddle::Grad("Out")})
    .Outputs({paddle::Grad("X")})
    .SetKernelFn(PD_KERNEL(backward));
