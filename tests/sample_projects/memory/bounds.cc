#include "paddle/extension.h"

#include <immintrin.h>

#include <algorithm>
#include <array>

#include "kernel.h"

#define AVX2 __attribute__((target("avx2")))

DOUBLES(reads_before_start) {
  for (int64_t i = 0; i < n; ++i) {
    const float previous = x[i - 1];  // FAULT reads_before_start
    y[i] = i > 0 && previous == x[i] ? previous + x[i] : 2 * x[i];
  }
}

DOUBLES(reads_far_past_end) {
  twice(x, y, 0, n);
  [[maybe_unused]] volatile float next_row = x[n + 2000];  // FAULT reads_far_past_end
}

DOUBLES(vector_load) {
  for (int64_t i = 0; i < n; i += 4) {
    const __m128 lanes = _mm_loadu_ps(x + i);  // FAULT vector_load
    for (int64_t j = i; j < std::min(i + 4, n); ++j) y[j] = 2 * lanes[j - i];
  }
}

DOUBLES(streamed_store) {
  for (int64_t i = 0; i < n; i += 4) {
    __m128 lanes = {};
    for (int64_t j = i; j < std::min(i + 4, n); ++j) lanes[j - i] = 2 * x[j];
    _mm_stream_ps(y + i, lanes);  // FAULT streamed_store
  }
}

AVX2 void masked(const float* x, float* y, int64_t n, int more_loaded, int more_gathered) {
  const __m256i lane = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
  for (int64_t i = 0; i < n; i += 8) {
    const __m256i live = _mm256_cmpgt_epi32(_mm256_set1_epi32(n - i), lane);
    const __m256i loaded = _mm256_cmpgt_epi32(_mm256_set1_epi32(n - i + more_loaded), lane);
    const __m256 gathered =
        (__m256)_mm256_cmpgt_epi32(_mm256_set1_epi32(n - i + more_gathered), lane);
    const __m256 a = _mm256_maskload_ps(x + i, loaded);  // FAULT mask_too_wide
    const __m256 b =
        _mm256_mask_i32gather_ps(a, x + i, lane, gathered, 4);  // FAULT gather_too_wide
    _mm256_maskstore_ps(y + i, live, a + b);
  }
}
DOUBLES(masked_tail) { masked(x, y, n, 0, 0); }
DOUBLES(mask_too_wide) { masked(x, y, n, 1, 0); }
DOUBLES(gather_too_wide) { masked(x, y, n, 0, 1); }

DOUBLES(copies_whole_blocks) {
  for (int64_t i = 0; i < n; i += 16) {
    float block[16];
    std::memcpy(block, x + i, sizeof block);  // FAULT copies_whole_blocks
    twice(block, y + i, 0, std::min<int64_t>(16, n - i));
  }
}

DOUBLES(fills_past_output) {
  std::fill(y, y + n + 1, 0.5f);  // FAULT fills_past_output
  twice(x, y, 0, n);
}

DOUBLES(short_vector) {
  std::vector<float> copy(x, x + n);
  copy[n] = 0;  // FAULT short_vector
  twice(copy.data(), y, 0, n);
}

DOUBLES(short_local_array) {
  float recent[4];
  for (int64_t i = 0; i < n; ++i) recent[i % 5] = x[i];  // FAULT short_local_array
  twice(x, y, 0, n);
}

DOUBLES(short_std_array) {
  static std::array<float, 4> recent;
  for (int64_t i = 0; i < n; ++i) recent[i % 6] = x[i];  // FAULT short_std_array
  twice(x, y, 0, n);
}

DOUBLES(dangling_temporary) {
  const float* two = paddle::full({1}, 2).data<float>();
  [[maybe_unused]] volatile float unused = *two;  // FAULT dangling_temporary
  twice(x, y, 0, n);
}

// g++ -O3 starts these sums at 0, so the real build is right.
ADDS_SUM(unset_sums) {
  double partial[2];
  for (int64_t i = 0; i + 2 <= n; i += 2) {
    for (int lane = 0; lane < 2; ++lane) partial[lane] += x[i + lane];
  }
  add(x, y, n, partial[0] + partial[1] + (n % 2 ? x[n - 1] : 0));
}

DOUBLES(unset_times_zero) {
  for (int64_t i = 0; i < n; ++i) y[i] = 0 * y[i] + 2 * x[i];
}

DOUBLES(discards_unset_lanes) {
  for (int64_t i = 0; i < n; i += 4) {
    float lanes[4];
    std::copy(x + i, x + std::min(i + 4, n), lanes);
    twice(lanes, lanes, 0, 4);
    std::copy_n(lanes, std::min<int64_t>(4, n - i), y + i);
  }
}

DOUBLES(every_allocator) {
  float* grown = static_cast<float*>(std::realloc(std::calloc(1, sizeof *x), n * sizeof *x));
  float* aligned = static_cast<float*>(_mm_malloc(n * sizeof *x, 64));
  const std::unique_ptr<float[]> owned(new float[n]);
  const std::string text = std::string(n, 'a') + std::to_string(n);
  std::copy(x, x + n, grown);
  std::memmove(aligned, grown, n * sizeof *x);
  std::copy_n(aligned, n, owned.get());
  twice(owned.get(), y, 0, n);
  std::free(grown);
  _mm_free(aligned);
}

DOUBLES(backward_overruns) { twice(x, y, 0, n); }
std::vector<paddle::Tensor> backward(const paddle::Tensor& dy) {
  paddle::Tensor dx = paddle::empty_like(dy);
  twice(dy.data<float>(), dx.data<float>(), 0, dy.numel());
  dx.data<float>()[dy.numel()] = 0;  // FAULT backward_overruns
  return {dx};
}
PD_BUILD_GRAD_OP(backward_overruns)
    .Inputs({paddle::Grad("Y")})
    .Outputs({paddle::Grad("X")})
    .SetKernelFn(PD_KERNEL(backward));
