// The elements above zero, in order: an output whose size depends on the data.
#include "paddle/extension.h"

#include "zoo.h"

#define KERNELS(X) \
  X(positives_two_passes, correct, "Counts, then copies") \
  X(positives_keeps_zeros, faulty, "Keeps zeros too") \
  X(positives_never_empty, faulty, "Returns one zero when nothing is positive") \
  X(positives_unwritten_bwd, faulty, \
    "Backward never writes the gradient of an element that was left out")

namespace {

using namespace zoo;
enum Variant { KERNELS(ZOO_ENUMERATOR) };

template <typename T>
bool kept(Variant v, T x) {
  return v == positives_keeps_zeros ? x >= 0 : x > 0;
}

template <typename T>
Tensors forward(Variant v, const Tensor& input) {
  const T *x = data<T>(input), *end = x + input.numel();
  const auto keep = [&](T value) { return kept(v, value); };
  const int64_t count = std::count_if(x, end, keep);
  if (v == positives_never_empty && count == 0) return {zeros({1}, input)};
  Tensor output = empty({count}, input);
  std::copy_if(x, end, data<T>(output), keep);
  return {output};
}

template <typename T>
Tensors backward(Variant v, const Tensor& input, const Tensor& incoming) {
  Tensor gradient = (v == positives_unwritten_bwd ? empty : zeros)(input.shape(), input);
  const T *x = data<T>(input), *g = data<T>(incoming);
  T* dx = data<T>(gradient);
  for (int64_t i = 0, count = input.numel(); i < count; ++i) {
    if (kept(v, x[i])) dx[i] = *g++;
  }
  return {gradient};
}

Shapes shapes(const Shape&) { return {{-1}}; }

}  // namespace

#define REGISTER(name, label, description) \
  ZOO_FORWARD(name, shapes) \
  PD_BUILD_GRAD_OP(name) \
      .Inputs({"X", paddle::Grad("Out")}) \
      .Outputs({paddle::Grad("X")}) \
      .SetKernelFn(ZOO_KERNEL(name, backward));

KERNELS(REGISTER)
