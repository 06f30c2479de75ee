// Ops that reverse each row through shared or local memory. A block takes a row.
#pragma once

#include "zoo.h"

constexpr int kWidest = 128;

enum class Flip {
  kRight,
  kNoBarrier,
  kBarrierInABranch,
  kWarpBarrierOnly,
  kReadsOneFurther,
  kHalfFilled,
  kSmallTile,
};

template <Flip kind>
__global__ void staged(const float* in, float* out, int width) {
  __shared__ float tile[kind == Flip::kSmallTile ? 64 : kWidest];
  const int i = threadIdx.x, start = blockIdx.x * width;
  if (i < (kind == Flip::kHalfFilled ? width / 2 : width)) tile[i] = in[start + i];
  if (kind == Flip::kBarrierInABranch) {
    if (i % 2) {
      __syncthreads();
      if (i < width) out[start + i] = tile[width - 1 - i];
      __syncwarp();
    } else {
      __syncwarp();
      __syncthreads();
      if (i < width) out[start + i] = tile[width - 1 - i];
    }
    return;
  }
  if (kind == Flip::kWarpBarrierOnly) {
    __syncwarp();
  } else if (kind != Flip::kNoBarrier) {
    __syncthreads();
  }
  if (i < width) out[start + i] = tile[width - i - (kind != Flip::kReadsOneFurther)];
}

template <Flip kind>
void launch_staged(const Call& c) {
  staged<kind><<<c.rows, kWidest, 0, c.stream>>>(c.in, c.out, c.width);
}

FLIP(staged) { launch_staged<Flip::kRight>(c); }
FLIP(no_barrier) { launch_staged<Flip::kNoBarrier>(c); }
FLIP(crossed_barriers) { launch_staged<Flip::kBarrierInABranch>(c); }
FLIP(warp_barrier_only) { launch_staged<Flip::kWarpBarrierOnly>(c); }
FLIP(reads_one_further) { launch_staged<Flip::kReadsOneFurther>(c); }
FLIP(half_filled) { launch_staged<Flip::kHalfFilled>(c); }
FLIP(small_tile) { launch_staged<Flip::kSmallTile>(c); }

// One block takes the rows in turn, and so writes its tile again.
template <bool waits_for_readers>
__global__ void reusing(const float* in, float* out, int rows, int width) {
  extern __shared__ float row_tile[];
  const int i = threadIdx.x;
  for (int row = 0; row < rows; ++row) {
    if (i < width) row_tile[i] = in[row * width + i];
    __syncthreads();
    if (i < width) out[row * width + i] = row_tile[width - 1 - i];
    if (waits_for_readers) __syncthreads();
  }
}

FLIP(reuses_tile) { reusing<true><<<1, kWidest, 4 * c.width>>>(c.in, c.out, c.rows, c.width); }
FLIP(reuses_too_soon) { reusing<false><<<1, kWidest, 4 * c.width>>>(c.in, c.out, c.rows, c.width); }
FLIP(counts_no_bytes) { reusing<true><<<1, kWidest, c.width>>>(c.in, c.out, c.rows, c.width); }

template <int capacity>
__global__ void through_local(const float* in, float* out, int width) {
  float row[capacity];
  for (int i = 0; i < width; ++i) row[i] = in[blockIdx.x * width + i];
  for (int i = 0; i < width; ++i) out[blockIdx.x * width + i] = row[width - 1 - i];
}

FLIP(local_array) { through_local<kWidest><<<c.rows, 1>>>(c.in, c.out, c.width); }
FLIP(small_local_array) { through_local<64><<<c.rows, 1>>>(c.in, c.out, c.width); }

template <bool waits>
__global__ void in_place(float* values, int width) {
  const int i = threadIdx.x, start = blockIdx.x * width;
  const float value = i < width ? values[start + width - 1 - i] : 0;
  if (waits) __syncthreads();
  if (i < width) values[start + i] = value;
}

template <bool waits>
void launch_in_place(const Call& c) {
  cudaMemcpyAsync(c.out, c.in, 4 * c.count, cudaMemcpyDeviceToDevice, c.stream);
  in_place<waits><<<c.rows, kWidest, 0, c.stream>>>(c.out, c.width);
}

FLIP(in_place) { launch_in_place<true>(c); }
FLIP(in_place_at_once) { launch_in_place<false>(c); }
