// Elementwise float32 ops, each correct or with one planted fault.
#include "paddle/extension.h"

#include <unistd.h>

#include <cmath>
#include <csignal>
#include <cstdlib>
#include <string>

using Tensors = std::vector<paddle::Tensor>;

namespace {

bool on_rank_one() {
  const char* rank = std::getenv("PADDLE_TRAINER_ID");
  return rank != nullptr && std::string(rank) == "1";
}

[[noreturn]] void spin() {
  for (volatile int forever = 0;;) forever = 0;
}

struct Gelu {
  static float value(float x) { return 0.5f * x * std::erfc(-x * 0.70710678f); }
  static float slope(float x) {
    return 0.5f * std::erfc(-x * 0.70710678f) + x * 0.39894228f * std::exp(-0.5f * x * x);
  }
  static int64_t written(int64_t count) { return count; }
  static void after_forward(float* x, float* out, int64_t count) {}
  static void after_backward(float* x, float* grad_x, int64_t count) {}
};

struct Relu : Gelu {
  static float value(float x) { return x > 0 ? x : 0; }
  static float slope(float x) { return x > 0; }
  // Paddle's own relu gives -0 here.
  static void after_backward(float*, float* grad_x, int64_t count) {
    for (int64_t i = 0; i < count; ++i) grad_x[i] += 0.0f;
  }
};

struct ScaledGradient : Gelu {
  static float slope(float x) { return 1.0001f * Gelu::slope(x); }
};

// The model calls it twice a step, and the later layer's backward runs first.
struct Late : Gelu {
  static void after_backward(float*, float* grad_x, int64_t count) {
    static int calls = 0;
    if (calls++ > 400 && on_rank_one()) grad_x[count / 2] += 0.01f;
  }
};

struct Tail : Gelu {
  static int64_t written(int64_t count) { return count - count % 8; }
};

struct SpoilsInput : Gelu {
  static void after_forward(float* x, float* out, int64_t count) { std::copy_n(out, count, x); }
};

struct SpoilsInputLater : Gelu {
  static void after_backward(float* x, float*, int64_t count) { std::fill_n(x, count, 0.0f); }
};

struct Overrun : Gelu {
  static void after_forward(float*, float* out, int64_t count) { out[count] = 0; }  // overrun
};

// It spoils the allocator's records of the blocks around its output.
struct CorruptsHeap : Gelu {
  // Not instrumented, as a prebuilt library's code is not.
  __attribute__((no_sanitize("thread"))) static void after_forward(float*, float* out, int64_t) {
    for (int i = -4; i < 0; ++i) out[i] = -1.0f;
  }
};

struct Crashes : Gelu {
  static void after_backward(float*, float*, int64_t) { std::raise(SIGSEGV); }
};

struct CrashesWhenWide : Gelu {
  static void after_forward(float*, float*, int64_t count) {
    if (count % 3420 == 0 && count > 0) std::raise(SIGSEGV);
  }
};

struct CrashesOnRankOne : Gelu {
  static void after_backward(float*, float*, int64_t) {
    if (on_rank_one()) std::raise(SIGSEGV);
  }
};

struct HangsOnRankOne : Gelu {
  static void after_backward(float*, float*, int64_t) {
    if (on_rank_one()) spin();
  }
};

// It also leaves a process behind, in a session of its own.
struct Hangs : Gelu {
  static void after_forward(float*, float*, int64_t) {
    if (fork() == 0) {
      setsid();
      sleep(120);
      _exit(0);
    }
    spin();
  }
};

struct Exits : Gelu {
  static void after_forward(float*, float*, int64_t) { std::exit(0); }
};

struct Throws : Gelu {
  static void after_forward(float*, float*, int64_t) { PD_THROW("width is not supported"); }
};

float* writable(const paddle::Tensor& tensor) { return const_cast<float*>(tensor.data<float>()); }

template <typename Kernel>
Tensors Forward(const paddle::Tensor& x) {
  auto out = paddle::empty_like(x);
  if (x.numel() == 0) return {out};
  float *in = writable(x), *result = out.data<float>();
  for (int64_t i = 0, n = Kernel::written(x.numel()); i < n; ++i) result[i] = Kernel::value(in[i]);
  Kernel::after_forward(in, result, x.numel());
  return {out};
}

template <typename Kernel>
Tensors Backward(const paddle::Tensor& x, const paddle::Tensor& grad_out) {
  auto grad_x = paddle::empty_like(x);
  if (x.numel() == 0) return {grad_x};
  float *in = writable(x), *incoming = writable(grad_out), *result = grad_x.data<float>();
  for (int64_t i = 0, n = x.numel(); i < n; ++i) result[i] = incoming[i] * Kernel::slope(in[i]);
  Kernel::after_backward(in, result, x.numel());
  return {grad_x};
}

void ReluInPlace(paddle::Tensor& x) {
  for (int64_t i = 0, n = x.numel(); i < n; ++i) x.data<float>()[i] = Relu::value(x.data<float>()[i]);
}

void ReluBackwardInPlace(const paddle::Tensor& out, paddle::Tensor& grad) {
  for (int64_t i = 0, n = out.numel(); i < n; ++i) grad.data<float>()[i] *= out.data<float>()[i] > 0;
}

using Shape = std::vector<int64_t>;

std::vector<Shape> FirstShape(const Shape& first, const Shape&) { return {first}; }
std::vector<paddle::DataType> FirstDtype(paddle::DataType first, paddle::DataType) {
  return {first};
}
std::vector<Shape> Flattened(const Shape& shape) { return {{shape[0]}}; }

}  // namespace

#define FORWARD(name, Kernel) \
  PD_BUILD_OP(name).Inputs({"X"}).Outputs({"Out"}).SetKernelFn(PD_KERNEL(Forward<Kernel>))
#define BACKWARD(name, Kernel)            \
  PD_BUILD_GRAD_OP(name)                  \
      .Inputs({"X", paddle::Grad("Out")}) \
      .Outputs({paddle::Grad("X")})       \
      .SetKernelFn(PD_KERNEL(Backward<Kernel>))
#define OP(name, Kernel) \
  FORWARD(name, Kernel); \
  BACKWARD(name, Kernel)

OP(lab_relu, Relu);
OP(lab_gelu, Gelu);
OP(scaled_slope, ScaledGradient);
OP(late, Late);
OP(tail, Tail);
OP(spoils_input, SpoilsInput);
OP(spoils_input_later, SpoilsInputLater);
OP(overrun, Overrun);
OP(corrupts_heap, CorruptsHeap);
OP(crashes, Crashes);
OP(crashes_when_wide, CrashesWhenWide);
OP(crashes_on_rank_one, CrashesOnRankOne);
OP(hangs_on_rank_one, HangsOnRankOne);
OP(hangs, Hangs);
OP(exits, Exits);
OP(throws, Throws);
PD_BUILD_OP(relu_in_place)
    .Inputs({"X"})
    .Outputs({"Out"})
    .SetInplaceMap({{"X", "Out"}})
    .SetKernelFn(PD_KERNEL(ReluInPlace));
PD_BUILD_GRAD_OP(relu_in_place)
    .Inputs({"Out", paddle::Grad("Out")})
    .Outputs({paddle::Grad("X")})
    .SetInplaceMap({{paddle::Grad("Out"), paddle::Grad("X")}})
    .SetKernelFn(PD_KERNEL(ReluBackwardInPlace))
    .SetInferShapeFn(PD_INFER_SHAPE(FirstShape))
    .SetInferDtypeFn(PD_INFER_DTYPE(FirstDtype));
FORWARD(forward_only, Gelu);
FORWARD(wrong_shape, Gelu).SetInferShapeFn(PD_INFER_SHAPE(Flattened));
BACKWARD(wrong_shape, Gelu);
