// Ops that sum each row: barriers, shuffles and atomics. A block takes a row, unless one says not.
#pragma once

#include <cooperative_groups.h>

#include <cub/block/block_reduce.cuh>

#include "zoo.h"

constexpr int kThreads = 64;

__device__ inline float own_share(const float* in, int width) {
  float sum = 0;
  for (int i = threadIdx.x; i < width; i += blockDim.x) sum += in[blockIdx.x * width + i];
  return sum;
}

enum class Tree { kRight, kNoFirstBarrier, kNoLoopBarrier, kTrustsTheWarp, kStartsTooWide };

template <Tree kind>
__global__ void tree(const float* in, float* out, int width) {
  __shared__ float sums[kThreads];
  sums[threadIdx.x] = own_share(in, width);
  if (kind != Tree::kNoFirstBarrier) __syncthreads();
  for (int gap = kind == Tree::kStartsTooWide ? kThreads : kThreads / 2; gap > 0; gap /= 2) {
    if (threadIdx.x < gap) sums[threadIdx.x] += sums[threadIdx.x + gap];
    const bool skips = kind == Tree::kNoLoopBarrier || (kind == Tree::kTrustsTheWarp && gap < 32);
    if (!skips) __syncthreads();
  }
  if (threadIdx.x == 0) out[blockIdx.x] = sums[0];
}

#define BY_ROWS <<<c.rows, kThreads, 0, c.stream>>>(c.in, c.out, c.width)

SUM(tree) { tree<Tree::kRight> BY_ROWS; }
SUM(no_first_barrier) { tree<Tree::kNoFirstBarrier> BY_ROWS; }
SUM(no_loop_barrier) { tree<Tree::kNoLoopBarrier> BY_ROWS; }
SUM(trusts_the_warp) { tree<Tree::kTrustsTheWarp> BY_ROWS; }
SUM(starts_too_wide) { tree<Tree::kStartsTooWide> BY_ROWS; }

template <bool is_atomic, int first_gap>
__global__ void shuffled(const float* in, float* out, int width) {
  float sum = own_share(in, width);
  for (int gap = first_gap; gap > 0; gap /= 2) sum += __shfl_down_sync(~0u, sum, gap);
  if (threadIdx.x % 32 != 0) return;
  if (is_atomic) {
    atomicAdd(out + blockIdx.x, sum);
  } else {
    out[blockIdx.x] += sum;
  }
}

SUM(shuffles) { shuffled<true, 16> BY_ROWS; }
SUM(warps_add_plainly) { shuffled<false, 16> BY_ROWS; }
SUM(half_a_warp) { shuffled<true, 8> BY_ROWS; }

template <bool clears, bool waits, bool is_atomic>
__global__ void into_shared(const float* in, float* out, int width) {
  __shared__ float total;
  if (clears && threadIdx.x == 0) total = 0;
  if (waits) __syncthreads();
  const float share = own_share(in, width);
  if (is_atomic) {
    atomicAdd(&total, share);
  } else {
    total += share;
  }
  __syncthreads();
  if (threadIdx.x == 0) out[blockIdx.x] = total;
}

SUM(shared_atomics) { into_shared<true, true, true> BY_ROWS; }
SUM(never_cleared) { into_shared<false, true, true> BY_ROWS; }
SUM(cleared_too_late) { into_shared<true, false, true> BY_ROWS; }
SUM(shared_adds_plainly) { into_shared<true, true, false> BY_ROWS; }

// A block takes an element.
template <bool is_atomic, bool clears>
__global__ void by_blocks(const float* in, float* out, int width) {
  float* total = out + blockIdx.x / width;
  if (clears && blockIdx.x % width == 0) *total = 0;
  if (is_atomic) {
    atomicAdd(total, in[blockIdx.x]);
  } else {
    *total += in[blockIdx.x];
  }
}

SUM(global_atomics) { by_blocks<true, false><<<c.count, 1>>>(c.in, c.out, c.width); }
SUM(blocks_add_plainly) { by_blocks<false, false><<<c.count, 1>>>(c.in, c.out, c.width); }
SUM(first_block_clears) { by_blocks<true, true><<<c.count, 1>>>(c.in, c.out, c.width); }

template <bool all_write>
__global__ void with_cub(const float* in, float* out, int width) {
  using Reduce = cub::BlockReduce<float, kThreads>;
  __shared__ typename Reduce::TempStorage storage;
  const float sum = Reduce(storage).Sum(own_share(in, width));
  // Only the first thread has the sum.
  if (all_write || threadIdx.x == 0) out[blockIdx.x] = sum;
}

SUM(cub) { with_cub<false> BY_ROWS; }
SUM(every_thread_writes) { with_cub<true> BY_ROWS; }

__global__ void with_groups(const float* in, float* out, int width) {
  namespace cg = cooperative_groups;
  const auto tile = cg::tiled_partition<16>(cg::this_thread_block());
  float sum = own_share(in, width);
  for (int gap = 8; gap > 0; gap /= 2) sum += tile.shfl_xor(sum, gap);
  if (tile.thread_rank() == 0) atomicAdd(out + blockIdx.x, sum);
}

SUM(groups) { with_groups BY_ROWS; }
