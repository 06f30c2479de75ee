#include "paddle/extension.h"

constexpr double kSlope = 3.0;

using Tensors = std::vector<paddle::Tensor>;

Tensors Forward(const paddle::Tensor& x) {
  auto out = paddle::empty_like(x);
  PD_DISPATCH_FLOATING_TYPES(x.type(), "cube", [&] {
    const data_t* in = x.data<data_t>();
    for (int64_t i = 0; i < x.numel(); ++i) out.data<data_t>()[i] = in[i] * in[i] * in[i];
  });
  return {out};
}

Tensors Backward(const paddle::Tensor& x, const paddle::Tensor& incoming) {
  auto out = paddle::empty_like(x);
  PD_DISPATCH_FLOATING_TYPES(x.type(), "cube", [&] {
    const data_t *in = x.data<data_t>(), *g = incoming.data<data_t>();
    data_t* result = out.data<data_t>();
    for (int64_t i = 0; i < x.numel(); ++i) result[i] = data_t(kSlope) * in[i] * in[i] * g[i];
  });
  return {out};
}

PD_BUILD_OP(cube).Inputs({"X"}).Outputs({"Out"}).SetKernelFn(PD_KERNEL(Forward));
PD_BUILD_GRAD_OP(cube)
    .Inputs({"X", paddle::Grad("Out")})
    .Outputs({paddle::Grad("X")})
    .SetKernelFn(PD_KERNEL(Backward));
