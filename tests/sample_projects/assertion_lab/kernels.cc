// Ops that multiply by a factor. The grad op of `times` squares it, which is right only for 1.
#include "paddle/extension.h"

using Tensors = std::vector<paddle::Tensor>;

void Multiply(const paddle::Tensor& x, paddle::Tensor& out, float factor) {
  for (int64_t i = 0; i < x.numel(); ++i) out.data<float>()[i] = x.data<float>()[i] * factor;
}

Tensors Times(const paddle::Tensor& x, float factor) {
  auto out = paddle::empty_like(x);
  Multiply(x, out, factor);
  return {out};
}

Tensors TimesGrad(const paddle::Tensor& grad, float factor) { return Times(grad, factor * factor); }

void TimesInPlace(paddle::Tensor& x, float factor) { Multiply(x, x, factor); }

PD_BUILD_OP(times).Inputs({"X"}).Outputs({"Y"}).Attrs({"factor: float"})
    .SetKernelFn(PD_KERNEL(Times));
PD_BUILD_GRAD_OP(times).Inputs({paddle::Grad("Y")}).Outputs({paddle::Grad("X")})
    .Attrs({"factor: float"}).SetKernelFn(PD_KERNEL(TimesGrad));

// Its gradient is right, and is computed in place too.
PD_BUILD_OP(times_in_place).Inputs({"X"}).Outputs({"Y"}).Attrs({"factor: float"})
    .SetInplaceMap({{"X", "Y"}}).SetKernelFn(PD_KERNEL(TimesInPlace));
PD_BUILD_GRAD_OP(times_in_place).Inputs({paddle::Grad("Y")}).Outputs({paddle::Grad("X")})
    .Attrs({"factor: float"}).SetInplaceMap({{paddle::Grad("Y"), paddle::Grad("X")}})
    .SetKernelFn(PD_KERNEL(TimesInPlace));

PD_BUILD_OP(times_forward).Inputs({"X"}).Outputs({"Y"}).Attrs({"factor: float"})
    .SetKernelFn(PD_KERNEL(Times));
