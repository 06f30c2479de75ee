// Each kernel gets x, y and n. It should double x, or else add the sum of x to each element.
//
// A comment "FAULT name" marks the line that the check of that kernel must name.
#pragma once

using Kernel = void (*)(const float*, float*, int64_t);

template <Kernel kernel>
std::vector<paddle::Tensor> forward(const paddle::Tensor& x) {
  paddle::Tensor y = paddle::empty_like(x);
  if (x.numel()) kernel(x.data<float>(), y.data<float>(), x.numel());
  return {y};
}

#define KERNEL(name)                                                                    \
  void name(const float* x, float* y, int64_t n);                                       \
  PD_BUILD_OP(name).Inputs({"X"}).Outputs({"Y"}).SetKernelFn(PD_KERNEL(forward<name>)); \
  void name(const float* x, float* y, int64_t n)
#define DOUBLES KERNEL
#define ADDS_SUM KERNEL

inline void twice(const float* x, float* y, int64_t from, int64_t to) {
  for (int64_t i = from; i < to; ++i) y[i] = 2 * x[i];
}

inline void add(const float* x, float* y, int64_t n, double sum) {
  for (int64_t i = 0; i < n; ++i) y[i] = x[i] + sum;
}
