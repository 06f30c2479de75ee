// Ops that double each element: indexing, launches, and the host's use of memory.
#pragma once

#include <cuda_fp16.h>

#include "zoo.h"

// Doubles the elements below `count`, from `shift` elements further on.
__global__ void doubling(const float* in, float* out, int count, int shift = 0) {
  const int i = thread_index();
  if (i < count) out[i] = 2 * in[i + shift];
}

void launch_doubling(const Call& c, const float* in, float* out, int shift = 0) {
  doubling<<<c.blocks(128), 128, 0, c.stream>>>(in, out, c.count, shift);
}

TWICE(plain) { launch_doubling(c, c.in, c.out); }
TWICE(reads_before) { launch_doubling(c, c.in, c.out, -1); }
TWICE(reads_far_away) { launch_doubling(c, c.in, c.out, 1 << 28); }
TWICE(one_too_many) { doubling<<<c.blocks(128) + 1, 128>>>(c.in, c.out, c.count + 1); }
TWICE(rounds_blocks_down) { doubling<<<std::max(c.count / 128, 1), 128>>>(c.in, c.out, c.count); }
TWICE(too_many_threads) { doubling<<<c.blocks(2048), 2048>>>(c.in, c.out, c.count); }
TWICE(too_much_shared) { doubling<<<c.blocks(128), 128, 49 << 10>>>(c.in, c.out, c.count); }
TWICE(too_deep_a_block) { doubling<<<c.count, dim3(1, 1, 128)>>>(c.in, c.out, c.count); }
TWICE(null_input) { launch_doubling(c, nullptr, c.out); }

__global__ void grid_stride(const float* in, float* out, int count, int stride) {
  for (int i = thread_index(); i < count; i += stride) out[i] = 2 * in[i];
}

TWICE(grid_stride) { grid_stride<<<2, 64>>>(c.in, c.out, c.count, 128); }

__global__ void reads_then_guards(const float* in, float* out, int count) {
  const float value = *static_cast<const volatile float*>(in + thread_index());
  if (thread_index() < count) out[thread_index()] = 2 * value;
}

TWICE(guards_too_late) { reads_then_guards<<<c.blocks(128), 128>>>(c.in, c.out, c.count); }

__global__ void pads_with_zeros(const float* in, float* out, int count) {
  out[thread_index()] = thread_index() < count ? 2 * in[thread_index()] : 0;
}

TWICE(writes_past_the_end) { pads_with_zeros<<<c.blocks(128), 128>>>(c.in, c.out, c.count); }

template <bool checks_alignment, bool checks_tail>
__global__ void by_fours(const float* in, float* out, int count) {
  const int i = 4 * thread_index();
  const bool is_aligned = !checks_alignment || reinterpret_cast<uintptr_t>(in) % 16 == 0;
  if (is_aligned && (checks_tail ? i + 4 <= count : i < count)) {
    const float4 v = *reinterpret_cast<const float4*>(in + i);
    *reinterpret_cast<float4*>(out + i) = {2 * v.x, 2 * v.y, 2 * v.z, 2 * v.w};
  } else {
    for (int j = i; j < min(i + 4, count); ++j) out[j] = 2 * in[j];
  }
}

TWICE(vectors) { by_fours<true, true><<<c.blocks(128), 32>>>(c.in, c.out, c.count); }
TWICE(unaligned_vectors) { by_fours<false, true><<<c.blocks(128), 32>>>(c.in, c.out, c.count); }
TWICE(vectors_past_the_end) { by_fours<true, false><<<c.blocks(128), 32>>>(c.in, c.out, c.count); }

__global__ void inline_ptx(const float* in, float* out, int count) {
  const int i = thread_index();
  if (i < count) asm("add.f32 %0, %1, %1;" : "=f"(out[i]) : "f"(in[i]));
}

TWICE(inline_ptx) { inline_ptx<<<c.blocks(128), 128>>>(c.in, c.out, c.count); }

__global__ void through_half(const float* in, float* out, int count) {
  if (thread_index() < count) out[thread_index()] = 2 * __half2float(in[thread_index()]);
}

TWICE(through_half) { through_half<<<c.blocks(128), 128>>>(c.in, c.out, c.count); }

__global__ void asserts(const float* in, float* out, int count) {
  if (thread_index() >= count) return;
  assert(in[thread_index()] > 0);
  out[thread_index()] = 2 * in[thread_index()];
}

TWICE(asserts) { asserts<<<c.blocks(128), 128>>>(c.in, c.out, c.count); }

__constant__ float factor;

__global__ void by_constant(const float* in, float* out, int count) {
  if (thread_index() < count) out[thread_index()] = factor * in[thread_index()];
}

TWICE(constant_memory) {
  const float two = 2;
  cudaMemcpyToSymbol(factor, &two, sizeof two);
  by_constant<<<c.blocks(128), 128>>>(c.in, c.out, c.count);
}

// A thread takes its place from a counter, which is right only if threads run in order.
__global__ void by_ticket(const float* in, float* out, int count, int* next) {
  if (thread_index() < count) out[atomicAdd(next, 1)] = 2 * in[thread_index()];
}

TWICE(by_ticket) {
  Tensor next = paddle::full({1}, 0, paddle::DataType::INT32, c.x.place());
  by_ticket<<<1, 1024>>>(c.in, c.out, c.count, next.data<int>());
}

// The rows are the grid's y, which ends at 65,535. Its barrier makes a large case slow to simulate.
__global__ void rows_in_y(const float* in, float* out, int width) {
  __syncthreads();
  for (int i = threadIdx.x; i < width; i += blockDim.x) {
    out[blockIdx.y * width + i] = 2 * in[blockIdx.y * width + i];
  }
}

TWICE(rows_in_y) { rows_in_y<<<dim3(1, c.rows), 1024>>>(c.in, c.out, c.width); }

// The host's side.

TWICE(workspace) {
  const auto workspace = paddle::GetAllocator(c.x.place())->Allocate(4 * c.count);
  launch_doubling(c, c.in, static_cast<float*>(workspace->ptr()));
  cudaMemcpyAsync(c.out, workspace->ptr(), 4 * c.count, cudaMemcpyDeviceToDevice, c.stream);
}

Tensor from_allocator(const Tensor& like, const paddle::Place& place) {
  const auto dense = std::make_shared<phi::DenseTensor>();
  dense->Resize(like.dims());
  dense->AllocateFrom(paddle::GetAllocator(place), like.dtype());
  return Tensor(dense);
}

TWICE(own_tensors) {
  Tensor on_host = from_allocator(c.x, paddle::CPUPlace());
  c.result = from_allocator(c.x, c.x.place());
  PD_CHECK(on_host.is_cpu() && c.result.is_gpu());
  on_host.data<float>()[0] = 0;
  launch_doubling(c, c.in, c.result.data<float>());
}

TWICE(small_workspace) {
  const auto workspace = paddle::GetAllocator(c.x.place())->Allocate(c.count);
  launch_doubling(c, c.in, static_cast<float*>(workspace->ptr()));
}

TWICE(copies_too_much) {
  launch_doubling(c, c.in, c.out);
  std::vector<float> host(2 * c.count);
  cudaMemcpy(host.data(), c.out, 8 * c.count, cudaMemcpyDeviceToHost);
}

TWICE(clears_too_much) {
  cudaMemset(c.out, 0, 4 * c.count + 4);
  launch_doubling(c, c.in, c.out);
}

// A tensor that is computed from one on the CPU is on the CPU too.
TWICE(round_trip) {
  const Tensor on_host = c.x.copy_to(paddle::CPUPlace(), true).cast(paddle::DataType::FLOAT64);
  Tensor again = paddle::empty_like(on_host, paddle::DataType::FLOAT32);
  PD_CHECK(c.x.is_gpu() && on_host.is_cpu() && again.place() == paddle::CPUPlace());
  std::copy_n(on_host.data<double>(), c.count, again.data<float>());
  const Tensor on_device = again.copy_to(paddle::DefaultGPUPlace(), true);
  PD_CHECK(on_device.is_gpu() && again.is_cpu());
  launch_doubling(c, on_device.data<float>(), c.out);
}

TWICE(from_blob) {
  const Tensor view = paddle::from_blob(const_cast<float*>(c.in), {c.count}, c.x.dtype());
  const Tensor copy = paddle::experimental::assign(view);
  launch_doubling(c, copy.data<float>(), c.out);
}

// paddle::empty puts a tensor on the CPU unless it is given a place.
TWICE(forgets_the_place) {
  Tensor scratch = paddle::empty({c.count});
  launch_doubling(c, c.in, scratch.data<float>());
}

TWICE(host_array) {
  const std::vector<float> host(c.count);
  launch_doubling(c, host.data(), c.out);
}

TWICE(host_reads_device) {
  launch_doubling(c, c.in, c.out);
  PD_CHECK(c.out[0] == 2 * c.in[0]);
}

TWICE(freed_tensor) {
  const float* dangling = paddle::experimental::assign(c.x).data<float>();
  const Tensor next = paddle::empty_like(c.x);
  launch_doubling(c, dangling, c.out);
}

TWICE(freed_memory) {
  float* scratch;
  cudaMalloc(&scratch, 4 * c.count);
  cudaFree(scratch);
  launch_doubling(c, c.in, scratch);
}

// Its wrapper in refs.py moves the input to the CPU.
TWICE(from_the_host) {
  PD_CHECK(c.x.is_cpu() && c.result.is_cpu() && std::isfinite(c.in[0]));
  const Tensor on_device = c.x.copy_to(paddle::GPUPlace(), true);
  c.result = paddle::empty_like(on_device);
  launch_doubling(c, on_device.data<float>(), c.result.data<float>());
}

// Neither of these can be judged.

TWICE(no_kernel) { c.result = paddle::experimental::scale(c.x, 2, 0, true); }

extern "C" int cublasCreate_v2(void** handle);

TWICE(cublas) {
  void* handle;
  cublasCreate_v2(&handle);
}
