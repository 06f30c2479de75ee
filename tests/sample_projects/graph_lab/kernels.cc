// Float32 activations whose references run in the old IR too. Each is correct or has one fault.
#include "paddle/extension.h"

#include <cstdlib>

using Tensors = std::vector<paddle::Tensor>;

namespace {

struct Relu {
  static float value(double x) { return x > 0 ? x : 0; }
  static float slope(double x) { return x > 0; }
  static int64_t rows_done(int64_t rows) { return rows; }
};

// x / (1 + x^2), in double precision, so that it rounds otherwise than its reference.
struct Bump : Relu {
  static float value(double x) { return x / (1 + x * x); }
  static float slope(double x) { return (1 - x * x) / ((1 + x * x) * (1 + x * x)); }
};

struct SteepBump : Bump {
  static float slope(double x) { return 1.001f * Bump::slope(x); }
};

// It takes two rows at a time, and forgets a last one.
struct PairedRelu : Relu {
  static int64_t rows_done(int64_t rows) { return rows - rows % 2; }
};

struct HangsOnRankOne : Relu {
  static int64_t rows_done(int64_t rows) {
    const char* rank = std::getenv("PADDLE_TRAINER_ID");
    for (volatile bool spins = rank != nullptr && *rank == '1'; spins;) continue;
    return rows;
  }
};

template <typename Kernel>
Tensors Forward(const paddle::Tensor& x) {
  auto out = paddle::empty_like(x);
  if (x.numel() == 0) return {out};
  const int64_t rows = x.shape().empty() ? 1 : x.shape()[0];
  const int64_t done = x.numel() / rows * Kernel::rows_done(rows);
  for (int64_t i = 0; i < x.numel(); ++i) {
    out.data<float>()[i] = i < done ? Kernel::value(x.data<float>()[i]) : 0;
  }
  return {out};
}

template <typename Kernel>
Tensors Backward(const paddle::Tensor& x, const paddle::Tensor& grad_out) {
  auto grad_x = paddle::empty_like(x);
  for (int64_t i = 0; i < x.numel(); ++i) {
    grad_x.data<float>()[i] = grad_out.data<float>()[i] * Kernel::slope(x.data<float>()[i]);
  }
  return {grad_x};
}

// x / 3, which rounds otherwise than its reference's x * (1 / 3).
void ThirdInPlace(paddle::Tensor& x) {
  for (int64_t i = 0; i < x.numel(); ++i) x.data<float>()[i] /= 3;
}

}  // namespace

#define OP(name, Kernel)                                                                    \
  PD_BUILD_OP(name).Inputs({"X"}).Outputs({"Out"}).SetKernelFn(PD_KERNEL(Forward<Kernel>)); \
  PD_BUILD_GRAD_OP(name)                                                                    \
      .Inputs({"X", paddle::Grad("Out")})                                                   \
      .Outputs({paddle::Grad("X")})                                                         \
      .SetKernelFn(PD_KERNEL(Backward<Kernel>))

OP(lab_relu, Relu);
OP(bump, Bump);
OP(steep_bump, SteepBump);
OP(paired_relu, PairedRelu);
OP(hangs_on_rank_one, HangsOnRankOne);
PD_BUILD_OP(third_in_place)
    .Inputs({"X"})
    .Outputs({"Out"})
    .SetInplaceMap({{"X", "Out"}})
    .SetKernelFn(PD_KERNEL(ThirdInPlace));
PD_BUILD_GRAD_OP(third_in_place)
    .Inputs({paddle::Grad("Out")})
    .Outputs({paddle::Grad("X")})
    .SetInplaceMap({{paddle::Grad("Out"), paddle::Grad("X")}})
    .SetKernelFn(PD_KERNEL(ThirdInPlace));
