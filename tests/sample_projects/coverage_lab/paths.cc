// Squares that are wrong on a path which no generated case takes, and some that are right.
#include "paddle/extension.h"

#include <cstdint>
#include <string>
#include <vector>

using paddle::Tensor;
using Tensors = std::vector<Tensor>;

template <typename T>
void square(const T* x, T* y, int64_t count) {
  for (int64_t i = 0; i < count; ++i) y[i] = x[i] * x[i];
}

struct Rows {
  explicit Rows(const Tensor& input)
      : out(paddle::empty_like(input)), d(input.shape()[1]), n(input.shape()[0]) {
    if (input.numel() == 0) return;
    x = input.data<float>(), y = out.data<float>();
    square(x, y, n * d);
  }
  Tensor out;
  int64_t d, n;
  const float* x = nullptr;
  float* y = nullptr;
};

Tensors WideTiles(const Tensor& input) {
  Rows r(input);
  if (r.n % 64 == 0 && r.n > 0 && r.d >= 256) {
    for (int64_t row = 0; row < r.n; ++row) r.y[row * r.d + r.d / 4 * 4 - 1] = 0;
  }
  return {r.out};
}

// At its own width, the fast path is wrong only for large values.
Tensors OneWidth(const Tensor& input) {
  Rows r(input);
  if (r.d == 768) {
    for (int64_t i = 0; i < r.n * r.d; ++i) r.y[i] = std::min(r.y[i], 1000.f);
  }
  return {r.out};
}

// The same at a width that a generated case has.
Tensors UsualWidth(const Tensor& input) {
  Rows r(input);
  if (r.d == 512) {
    for (int64_t i = 0; i < r.n * r.d; ++i) r.y[i] = std::min(r.y[i], 1000.f);
  }
  return {r.out};
}

Tensors NarrowWindow(const Tensor& input) {
  Rows r(input);
  for (int64_t i = 0; i < r.n * r.d; ++i) {
    if (r.x[i] > 3.3e8f && r.x[i] < 3.4e8f) r.y[i] = 0;
  }
  return {r.out};
}

Tensors Crashing(const Tensor& input) {
  Rows r(input);
  if (r.d == 3 * r.n && r.n > 40) *static_cast<volatile int*>(nullptr) = 1;
  return {r.out};
}

// It should negate.
Tensors Signed(const Tensor& input, const std::string& sign) {
  Rows r(input);
  if (sign == "minus") {
    for (int64_t i = 1; i < r.n * r.d; ++i) r.y[i] = -r.y[i];
  }
  return {r.out};
}

Tensors Right(const Tensor& x) {
  PD_CHECK(x.shape().size() == 2 || x.shape().size() == 3, "a matrix, please");
  Tensor out = paddle::empty_like(x);
  if (x.numel() == 0) return {out};
  if (x.dtype() == paddle::DataType::FLOAT64) {
    square(x.data<double>(), out.data<double>(), x.numel());
    return {out};
  }
  if (x.shape()[1] == 96) {
    square(x.data<float>(), out.data<float>(), x.shape()[0] * 96);
  } else if (x.shape()[0] > 50'000'000) {
    const int64_t half = x.numel() / 2;  // <b>never</b>
    square(x.data<float>(), out.data<float>(), half);
    square(x.data<float>() + half, out.data<float>() + half, x.numel() - half);
  } else {
    PD_DISPATCH_FLOATING_TYPES(x.type(), "right", ([&] {
      square(x.data<data_t>(), out.data<data_t>(), x.numel());
    }));
  }
  return {out};
}

#define REGISTER(name, kernel) \
  PD_BUILD_OP(name).Inputs({"X"}).Outputs({"Out"}).SetKernelFn(PD_KERNEL(kernel))

REGISTER(wide_tiles, WideTiles);
REGISTER(one_width, OneWidth);
REGISTER(usual_width, UsualWidth);
REGISTER(narrow_window, NarrowWindow);
REGISTER(crashing, Crashing);
REGISTER(right, Right);
REGISTER(other_sign, Signed).Attrs({"sign: std::string"});
REGISTER(ignored_sign, Signed).Attrs({"sign: std::string"});
