// Float32 activations of a matrix, each correct or with one planted fault.
#include "paddle/extension.h"

#include <algorithm>
#include <cmath>

#if __has_include("paddle/phi/api/ext/spmd_infer.h")
#include "paddle/phi/api/ext/spmd_infer.h"
#include "paddle/phi/infermeta/spmd_rules/elementwise.h"
#endif

using Shape = std::vector<int64_t>;
using Tensors = std::vector<paddle::Tensor>;

namespace {

struct Relu {
  static float value(float x) { return x > 0 ? x : 0; }
  static float slope(float x) { return x > 0; }
  static int64_t rows_done(int64_t rows) { return rows; }
};

struct Gelu : Relu {
  static float value(float x) { return 0.5f * x * std::erfc(-x * 0.70710678f); }
  static float slope(float x) {
    return 0.5f * std::erfc(-x * 0.70710678f) + x * 0.39894228f * std::exp(-0.5f * x * x);
  }
};

struct Steep : Relu {
  static float slope(float x) { return 1.001f * Relu::slope(x); }
};

struct InPairs : Relu {
  static int64_t rows_done(int64_t rows) { return rows - rows % 2; }
};

template <typename Kernel>
Tensors Forward(const paddle::Tensor& x) {
  auto out = paddle::full(x.shape(), 0, x.dtype(), x.place());
  const int64_t rows = x.shape()[0], count = Kernel::rows_done(rows) * (x.numel() / rows);
  std::transform(x.data<float>(), x.data<float>() + count, out.data<float>(), Kernel::value);
  return {out};
}

template <typename Kernel>
Tensors Backward(const paddle::Tensor& x, const paddle::Tensor& grad_out) {
  auto grad_x = paddle::empty_like(x);
  std::transform(x.data<float>(), x.data<float>() + x.numel(), grad_out.data<float>(),
                 grad_x.data<float>(), [](float x, float g) { return g * Kernel::slope(x); });
  return {grad_x};
}

// An exported program has -1 for the size of the batch.
std::vector<Shape> AtLeastOneRow(const Shape& x) { return {{std::max<int64_t>(x[0], 1), x[1]}}; }

}  // namespace

#define FORWARD(name, Kernel) \
  PD_BUILD_OP(name).Inputs({"X"}).Outputs({"Out"}).SetKernelFn(PD_KERNEL(Forward<Kernel>))
#define BACKWARD(name, Kernel)            \
  PD_BUILD_GRAD_OP(name)                  \
      .Inputs({"X", paddle::Grad("Out")}) \
      .Outputs({paddle::Grad("X")})       \
      .SetKernelFn(PD_KERNEL(Backward<Kernel>))

#ifdef PD_INFER_SPMD_RULE
using phi::distributed::DistMetaTensor;
using phi::distributed::SpmdInfo;

SpmdInfo ForwardRule(const DistMetaTensor& x) {
  return phi::distributed::ElementwiseUnaryInferSpmd(x);
}

SpmdInfo BackwardRule(const DistMetaTensor& x, const DistMetaTensor& grad_out) {
  return phi::distributed::ElementwiseUnaryGradInferSpmd(x, grad_out);
}

#define WITH_RULE(rule) .SetInferSpmdFn(PD_INFER_SPMD_RULE(rule))
#else
#define WITH_RULE(rule)
#endif

FORWARD(eager_relu, Relu) WITH_RULE(ForwardRule);
BACKWARD(eager_relu, Relu) WITH_RULE(BackwardRule);
FORWARD(steep, Steep) WITH_RULE(ForwardRule);
BACKWARD(steep, Steep) WITH_RULE(BackwardRule);
FORWARD(eager_gelu, Gelu);
BACKWARD(eager_gelu, Gelu);
FORWARD(in_pairs, InPairs);
BACKWARD(in_pairs, InPairs);
FORWARD(one_row_shape, Relu).SetInferShapeFn(PD_INFER_SHAPE(AtLeastOneRow));
BACKWARD(one_row_shape, Relu);
