// The same on the device: faults behind a condition in a kernel, and behind one on the host.
#include "paddle/extension.h"

#include <vector>

using paddle::Tensor;
using Tensors = std::vector<Tensor>;

enum Fault { kNone, kInKernel, kSelected, kOnHost };

template <Fault fault>
__global__ void square(const float* x, float* y, int n, int d) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n * d) return;
  float value = x[i] * x[i];
  if (fault == kSelected && d == 200) value = 0;
  if (fault == kInKernel && n % 48 == 0 && d > 300) {
    y[i + 1] = value;
    return;
  }
  y[i] = value;
}

__global__ void square_half(const float* x, float* y, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count / 2) y[i] = x[i] * x[i];
}

__global__ void square_huge(const float* x, float* y, int count) {
  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    y[i] = x[i] * x[i];
  }
}

template <Fault fault>
Tensors Forward(const Tensor& x) {
  Tensor out = paddle::empty_like(x);
  const int n = x.shape()[0], d = x.shape()[1], blocks = (n * d + 127) / 128;
  if (blocks == 0) return {out};
  if (fault == kOnHost && d == 768) {
    square_half<<<blocks, 128, 0, x.stream()>>>(x.data<float>(), out.data<float>(), n * d);
  } else if (n > 50'000'000) {
    square_huge<<<1, 128, 0, x.stream()>>>(x.data<float>(), out.data<float>(), n * d);
  } else {
    square<fault><<<blocks, 128, 0, x.stream()>>>(x.data<float>(), out.data<float>(), n, d);
  }
  return {out};
}

#define REGISTER(name, fault) \
  PD_BUILD_OP(name).Inputs({"X"}).Outputs({"Out"}).SetKernelFn(PD_KERNEL(Forward<fault>))

REGISTER(cuda_right, kNone);
REGISTER(cuda_in_kernel, kInKernel);
REGISTER(cuda_selected, kSelected);
REGISTER(cuda_on_host, kOnHost);
