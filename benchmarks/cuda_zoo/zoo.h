// Registers the zoo's ops. Each takes a float32 matrix, and is named after its reference.
#pragma once

#include "paddle/extension.h"
#include "paddle/phi/core/allocator.h"
#include "paddle/phi/core/dense_tensor.h"

using paddle::Tensor;

// What an op's body works on. `in` and `out` are device pointers.
struct Call {
  const Tensor& x;
  Tensor& result;
  const float* in;
  float* out;
  int rows;
  int width;
  int count;
  cudaStream_t stream;

  int blocks(int threads) const { return (count + threads - 1) / threads; }
};

template <void (*body)(const Call&), bool one_per_row>
std::vector<Tensor> run(const Tensor& x) {
  const int rows = x.shape()[0], width = x.shape()[1];
  Tensor result = one_per_row ? paddle::full({rows}, 0, x.dtype(), x.place()) : paddle::empty_like(x);
  body({x, result, x.data<float>(), result.data<float>(), rows, width, rows * width, x.stream()});
  return {result};
}

#define OP(name, one_per_row)                                                         \
  void name(const Call& c);                                                           \
  std::vector<Tensor> name##_op(const Tensor& x) { return run<name, one_per_row>(x); } \
  PD_BUILD_OP(name).Inputs({"X"}).Outputs({"Out"}).SetKernelFn(PD_KERNEL(name##_op)); \
  void name(const Call& c)

// 2 * x
#define TWICE(name) OP(twice_##name, false)
// Each row, backwards.
#define FLIP(name) OP(flip_##name, false)
// Each row's sum, into a result that starts at zero.
#define SUM(name) OP(sum_##name, true)

__device__ inline int thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }
