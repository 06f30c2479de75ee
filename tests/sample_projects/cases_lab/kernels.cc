// Pairs of a correct kernel and one whose fault only a particular kind of case shows.
#include <algorithm>
#include <cstdint>
#include <map>
#include <vector>

#include "paddle/extension.h"

namespace {

using paddle::DataType;
using paddle::Tensor;
using Tensors = std::vector<Tensor>;
using Shape = std::vector<int64_t>;
using Shapes = std::vector<Shape>;

template <typename T = float>
T* data(const Tensor& x) {
  return x.numel() ? const_cast<T*>(x.data<T>()) : nullptr;
}

// Appends a zero to each row.
Tensors pad(const Tensor& x) {
  const int64_t n = x.shape()[0], t = x.shape()[1];
  Tensor out = paddle::zeros({n, t + 1}, x.dtype());
  for (int64_t i = 0; i < n; ++i) std::copy_n(data(x) + i * t, t, data(out) + i * (t + 1));
  return {out};
}

Tensors pad_backward(const Tensor& x, const Tensor& g) {
  const int64_t n = x.shape()[0], t = x.shape()[1];
  Tensor dx = paddle::empty_like(x);
  for (int64_t i = 0; i < n; ++i) std::copy_n(data(g) + i * (t + 1), t, data(dx) + i * t);
  return {dx};
}

Shapes careful_shape(const Shape& x) { return {{x[0], x[1] < 0 ? -1 : x[1] + 1}}; }
Shapes naive_shape(const Shape& x) { return {{x[0], x[1] + 1}}; }
Shapes strict_shape(const Shape& x) {
  PD_CHECK(x[1] >= 0, "the width must be known");
  return naive_shape(x);
}
std::vector<DataType> same_dtype(DataType x) { return {x}; }

// Adds step * j to column j, from a table that is kept between calls.
template <bool kKeyHasStep>
Tensors ramp(const Tensor& x, int step) {
  static std::map<std::pair<int64_t, int>, std::vector<float>> tables;
  const int64_t d = x.shape()[1];
  std::vector<float>& table = tables[{d, kKeyHasStep ? step : 0}];
  while (int64_t(table.size()) < d) table.push_back(step * table.size());
  Tensor out = paddle::empty_like(x);
  for (int64_t i = 0; i < x.numel(); ++i) data(out)[i] = data(x)[i] + table[i % d];
  return {out};
}

void double_in_place(Tensor& x) {
  for (int64_t i = 0; i < x.numel(); ++i) data(x)[i] *= 2;
}

template <typename Count>
Tensors complement(const Tensor& x) {
  Tensor out = paddle::empty_like(x);
  const uint8_t* from = data<uint8_t>(x);
  uint8_t* to = data<uint8_t>(out);
  for (Count i = 0, count = x.numel(); i < count; ++i) to[i] = ~from[i];
  return {out};
}

}  // namespace

#define UNARY(name, kernel) \
  PD_BUILD_OP(name).Inputs({"X"}).Outputs({"Out"}).SetKernelFn(PD_KERNEL(kernel))

#define PAD(name, shape)                           \
  UNARY(name, pad)                                 \
      .SetInferShapeFn(PD_INFER_SHAPE(shape))      \
      .SetInferDtypeFn(PD_INFER_DTYPE(same_dtype)); \
  PD_BUILD_GRAD_OP(name)                           \
      .Inputs({"X", paddle::Grad("Out")})          \
      .Outputs({paddle::Grad("X")})                \
      .SetKernelFn(PD_KERNEL(pad_backward));

PAD(pad_careful, careful_shape)
PAD(pad_naive, naive_shape)
PAD(pad_fixed_width, naive_shape)
PAD(pad_strict, strict_shape)
UNARY(ramp_keyed, ramp<true>).Attrs({"step: int"});
UNARY(ramp_stale, ramp<false>).Attrs({"step: int"});
UNARY(doubles, double_in_place).SetInplaceMap({{"X", "Out"}});
UNARY(complement_64, complement<int64_t>);
UNARY(complement_32, complement<int32_t>);
