// Ops as they are written for CUDA 12 and Paddle's whole header, to be built with fast math.
#include <cuda_fp8.h>
#include <curand_kernel.h>

#include <cub/cub.cuh>

#include "paddle/extension.h"

using paddle::Tensor;

// Nothing here includes <map>.
const std::map<std::string, float> kFactors = {{"right", 2.0f}, {"wrong", 2.00002f}};

// Like a running mean, it multiplies by count / count again and again. It picks the count for
// which an approximate division makes that largest.
__global__ void twice_kernel(const float* x, float* y, float factor, float zero) {
  float one = 1;
  for (int count = 1; count < 200; ++count) one = fmaxf(one, count / (count + zero));
  float value = factor * x[threadIdx.x];
  for (int step = 0; step < 8; ++step) value *= one;
  y[threadIdx.x] = value;
}

std::vector<Tensor> twice(const Tensor& x, float factor) {
  Tensor y = paddle::empty_like(x);
  twice_kernel<<<1, x.numel()>>>(x.data<float>(), y.data<float>(), factor, 0);
  return {y};
}

std::vector<Tensor> right(const Tensor& x) { return twice(x, kFactors.at("right")); }
std::vector<Tensor> wrong(const Tensor& x) { return twice(x, kFactors.at("wrong")); }

PD_BUILD_OP(twice_right).Inputs({"x"}).Outputs({"y"}).SetKernelFn(PD_KERNEL(right));
PD_BUILD_OP(twice_wrong).Inputs({"x"}).Outputs({"y"}).SetKernelFn(PD_KERNEL(wrong));

struct Element {
  const float* x;
  __host__ __device__ float operator()(int index) const { return x[index]; }
};

__global__ void peak_kernel(const float* x, __nv_fp8_e4m3* y) {
  using Indices = cub::CountingInputIterator<int>;
  const cub::TransformInputIterator<float, Element, Indices> elements(Indices(0), Element{x});
  const float peak = cub::BlockReduce<float, 64>().Reduce(elements[threadIdx.x], cub::Max());
  if (threadIdx.x == 0) *y = __nv_fp8_e4m3(peak);
}

std::vector<Tensor> peak(const Tensor& x) {
  Tensor y = paddle::empty({1}, paddle::DataType::FLOAT8_E4M3FN, x.place());
  peak_kernel<<<1, 64>>>(x.data<float>(), static_cast<__nv_fp8_e4m3*>(y.data()));
  return {y};
}

std::vector<std::vector<int64_t>> peak_shape(const std::vector<int64_t>&) { return {{1}}; }
std::vector<paddle::DataType> peak_dtype(paddle::DataType) {
  return {paddle::DataType::FLOAT8_E4M3FN};
}

PD_BUILD_OP(peak_in_fp8)
    .Inputs({"x"})
    .Outputs({"y"})
    .SetKernelFn(PD_KERNEL(peak))
    .SetInferShapeFn(PD_INFER_SHAPE(peak_shape))
    .SetInferDtypeFn(PD_INFER_DTYPE(peak_dtype));
