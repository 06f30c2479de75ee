// Tensor cores: mma, wmma and ldmatrix.
//
// A matrix is cut into tiles of 8 rows. In a tile, four neighbouring lanes share a row, and each
// holds a run of elements. Tiles go down the matrix first, and then across. That is the documented
// layout of mma's A, C and D, and of its B transposed. wmma's is unspecified, and gets the same.
#pragma once

#include "abi.h"

namespace sim {

template <u32 Rows, u32 Run>
struct Layout {
  static constexpr u32 TILES_DOWN = Rows / 8;
  static u32 row(u32 lane, u32 element) { return element / Run % TILES_DOWN * 8 + lane / 4; }
  static u32 column(u32 lane, u32 element) {
    return (element / Run / TILES_DOWN * 4 + lane % 4) * Run + element % Run;
  }
  static u32 lane(u32 row, u32 column) { return row % 8 * 4 + column / Run % 4; }
  static u32 element(u32 row, u32 column) {
    return (column / Run / 4 * TILES_DOWN + row / 8) * Run + column % Run;
  }
};

// Waits for the whole warp, and returns the pointer that each lane passed. A lane must call this
// again before what it points to changes.
static inline const u64* meet_whole_warp(Thread* thread, const void* data, u32 site) {
  Exchange offers = services.exchange(thread, MATRIX, ALL_LANES, u64(data), site);
  if (offers.present != ALL_LANES) {
    services.fault(thread, "barrier",
                   "A matrix instruction needs all 32 lanes of its warp, and some are missing.",
                   site);
  }
  return offers.values;
}

// Adds A B to `sums`. `factors` holds this lane's elements of A, and then those of B.
template <u32 M, u32 N, u32 K, u32 Run>
static void multiply_accumulate(Thread* thread, const f64* factors, f64* sums, u32 site) {
  using A = Layout<M, Run>;
  using B = Layout<N, Run>;
  using C = Layout<M, 2>;
  const u64* lanes = meet_whole_warp(thread, factors, site);
  for (u32 i = 0; i < M * N / WARP_SIZE; i++) {
    u32 m = C::row(thread->lane, i), n = C::column(thread->lane, i);
    for (u32 k = 0; k < K; k++) {
      f64 a = reinterpret_cast<const f64*>(lanes[A::lane(m, k)])[A::element(m, k)];
      f64 b = reinterpret_cast<const f64*>(lanes[B::lane(n, k)])[M * K / 32 + B::element(n, k)];
      sums[i] = __builtin_fma(a, b, sums[i]);
    }
  }
  meet_whole_warp(thread, nullptr, site);
}

// Where wmma finds a fragment's element in memory, counted in elements.
template <u32 Rows, u32 Run>
static inline u64 fragment_offset(Thread* thread, u32 element, u32 stride, bool by_rows) {
  u64 row = Layout<Rows, Run>::row(thread->lane, element);
  u64 column = Layout<Rows, Run>::column(thread->lane, element);
  return by_rows ? row * stride + column : column * stride + row;
}

static inline void check_fragment(Thread* thread, u64 address, u32 stride_bytes, u32 site) {
  meet_whole_warp(thread, nullptr, site);
  // CUDA's guide asks for 32 bytes at the start, but code that GPUs run often keeps only to 16.
  if (address % 16 || stride_bytes % 16) {
    services.fault(thread, "alignment",
                   "The rows of a wmma matrix must each start at a multiple of 16 bytes.", site);
  }
}

// Each of the first 8 x `count` lanes names one row of `count` 8 x 8 matrices of 16-bit elements.
static inline void load_matrices(Thread* thread, u64 address, u32 count, bool transpose,
                                 u32* registers, Access access) {
  u16 row[8];
  u32 lane = thread->lane;
  meet_whole_warp(thread, nullptr, access.site);
  if (lane < 8 * count) __builtin_memcpy(row, services.read(thread, address, access), sizeof row);
  const u64* rows = meet_whole_warp(thread, row, access.site);
  for (u32 i = 0; i < count; i++) {
    auto at = [&](u32 r, u32 c) -> u32 {
      return reinterpret_cast<const u16*>(rows[8 * i + (transpose ? c : r)])[transpose ? r : c];
    };
    registers[i] = at(lane / 4, lane % 4 * 2) | at(lane / 4, lane % 4 * 2 + 1) << 16;
  }
  meet_whole_warp(thread, nullptr, access.site);
}

}  // namespace sim
