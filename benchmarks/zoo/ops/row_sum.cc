// The sum over the last axis, in every common order.
#include "paddle/extension.h"

#include <omp.h>

#include "arithmetic.h"
#include "zoo.h"

#define KERNELS(X) \
  X(row_sum_running, correct, "One running sum in the tensor's dtype") \
  X(row_sum_reversed, correct, "A running sum from the last element") \
  X(row_sum_pairwise, correct, "Pairwise") \
  X(row_sum_blocked, correct, "Blocks of 256, then the blocks' sums") \
  X(row_sum_kahan, correct, "A Kahan sum") \
  X(row_sum_wide, correct, "A double accumulator") \
  X(row_sum_reduction, correct, "An OpenMP reduction, in rows wider than 1,000") \
  X(row_sum_no_reduction, faulty, "Threads share one total, in rows wider than 1,000") \
  X(row_sum_even_shares, faulty, "Threads take equal shares of the rows, and leave the rest") \
  X(row_sum_tail, faulty, \
    "Leaves out the last partial block of 256, in rows that have a full one") \
  X(row_sum_last_element, faulty, "Leaves out the last element of rows wider than 4,096") \
  X(row_sum_half_terms, faulty, "Rounds each term to half precision") \
  X(row_sum_float_total, faulty_in_float64, "Accumulates in a float") \
  X(row_sum_cached_width, faulty, "Adds no more elements than its first call's rows had") \
  X(row_sum_first_row, faulty, "Every row gets the first row's sum") \
  X(row_sum_flushes, faulty, "Skips terms below 1e-7 in magnitude")

namespace {

using namespace zoo;
enum Variant { KERNELS(ZOO_ENUMERATOR) };

Order order(Variant v) {
  switch (v) {
    case row_sum_reversed: return Order::reversed;
    case row_sum_pairwise: return Order::pairwise;
    case row_sum_kahan: return Order::kahan;
    case row_sum_wide: return Order::wide;
    default: return Order::running;
  }
}

int64_t terms(Variant v, int64_t d) {
  if (v == row_sum_tail && d > 256) return d - d % 256;
  if (v == row_sum_last_element && d > 4096) return d - 1;
  if (v == row_sum_cached_width) {
    static const int64_t cached = d;
    return std::min(cached, d);
  }
  return d;
}

template <typename T>
T total(Variant v, const T* x, int64_t d) {
  T shared = 0;
  if (v == row_sum_reduction) {
#pragma omp parallel for reduction(+ : shared) if (d > 1000)
    for (int64_t j = 0; j < d; ++j) shared += x[j];
    return shared;
  }
  if (v == row_sum_no_reduction) {
#pragma omp parallel for if (d > 1000)
    for (int64_t j = 0; j < d; ++j) shared += x[j];
    return shared;
  }
  if (v == row_sum_blocked) {
    return sum<T>(Order::running, (d + 255) / 256, [&](int64_t block) {
      const int64_t from = block * 256, count = std::min<int64_t>(256, d - from);
      return sum<T>(Order::running, count, [&](int64_t j) { return x[from + j]; });
    });
  }
  if (v == row_sum_float_total) return sum<float>(order(v), d, [&](int64_t j) { return x[j]; });
  return sum<T>(order(v), d, [&](int64_t j) -> T {
    if (v == row_sum_flushes && std::abs(x[j]) < T(1e-7)) return 0;
    return v == row_sum_half_terms ? to_half(x[j]) : x[j];
  });
}

template <typename T>
Tensors forward(Variant v, const Tensor& input) {
  const int64_t n = rows(input), d = width(input), count = terms(v, d);
  Tensor output = empty(leading(input.shape()), input);
  const T* x = data<T>(input);
  T* out = data<T>(output);
  if (v == row_sum_even_shares) {
#pragma omp parallel
    {
      const int64_t share = n / omp_get_num_threads(), from = share * omp_get_thread_num();
      for (int64_t i = from; i < from + share; ++i) out[i] = total(v, x + i * d, count);
    }
    return {output};
  }
  for (int64_t i = 0; i < n; ++i) out[i] = total(v, v == row_sum_first_row ? x : x + i * d, count);
  return {output};
}

template <typename T>
Tensors backward(Variant, const Tensor& input, const Tensor& incoming) {
  const int64_t d = width(input);
  const T* g = data<T>(incoming);
  return {tabulate<T>(input, [&](int64_t i) { return g[i / d]; })};
}

Shapes shapes(const Shape& x) { return {leading(x)}; }

}  // namespace

#define REGISTER(name, label, description) \
  ZOO_FORWARD(name, shapes) \
  PD_BUILD_GRAD_OP(name) \
      .Inputs({"X", paddle::Grad("Out")}) \
      .Outputs({paddle::Grad("X")}) \
      .SetKernelFn(ZOO_KERNEL(name, backward));

KERNELS(REGISTER)
