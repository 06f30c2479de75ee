// Softmax over the last axis.
#include "paddle/extension.h"

#include "arithmetic.h"
#include "zoo.h"

#define KERNELS(X) \
  X(softmax_three_passes, correct, "Maximum, running sum, division") \
  X(softmax_online, correct, "One pass that rescales its sum whenever the maximum rises") \
  X(softmax_log_sum_exp, correct, "exp(x - logsumexp(x)), summed pairwise") \
  X(softmax_reciprocal, correct, "Sums in 8 lanes and multiplies by the reciprocal") \
  X(softmax_no_max, faulty, "Does not subtract the maximum") \
  X(softmax_max_from_zero, faulty, "The search for the maximum starts at 0") \
  X(softmax_max_of_first_row, faulty, "Subtracts the first row's maximum from every row") \
  X(softmax_masked_start, faulty, "One pass that takes -inf from -inf where a row begins masked") \
  X(softmax_wide_zeros, faulty, "Gives zeros for rows wider than 32,768") \
  X(softmax_sum_eps, faulty, "Adds 1e-5 to the denominator") \
  X(softmax_first_row_dot, faulty, "Backward uses the first row's dot product in every row") \
  X(softmax_static_buffer, faulty, "Sums a static scratch row that only ever grows")

namespace {

using namespace zoo;
enum Variant { KERNELS(ZOO_ENUMERATOR) };

Order order(Variant v) {
  if (v == softmax_log_sum_exp) return Order::pairwise;
  return v == softmax_reciprocal ? Order::lanes : Order::running;
}

template <typename T>
void online_row(Variant v, const T* x, T* y, int64_t d) {
  T top = -INFINITY, total = 0;
  for (int64_t j = 0; j < d; ++j) {
    if (v != softmax_masked_start && x[j] == -INFINITY) continue;
    const T next = std::max(top, x[j]);
    total = total * std::exp(top - next) + std::exp(x[j] - next);
    top = next;
  }
  for (int64_t j = 0; j < d; ++j) y[j] = std::exp(x[j] - top) / total;
}

template <typename T>
T stale_total(const T* y, int64_t d) {
  static std::vector<T> scratch;
  if (int64_t(scratch.size()) < d) scratch.resize(d);
  std::copy(y, y + d, scratch.begin());
  return sum<T>(Order::running, scratch.size(), [&](int64_t j) { return scratch[j]; });
}

template <typename T>
Tensors forward(Variant v, const Tensor& input) {
  const int64_t n = rows(input), d = width(input);
  if (v == softmax_wide_zeros && d > 32768) return {zeros(input.shape(), input)};
  Tensor output = empty(input.shape(), input);
  const T *all = data<T>(input), *x = all;
  T* y = data<T>(output);
  for (int64_t row = 0; row < n; ++row, x += d, y += d) {
    if (v == softmax_online || v == softmax_masked_start) {
      online_row(v, x, y, d);
      continue;
    }
    T top = v == softmax_no_max ? 0 : largest(v == softmax_max_of_first_row ? all : x, d);
    if (v == softmax_max_from_zero) top = std::max(top, T(0));
    for (int64_t j = 0; j < d; ++j) y[j] = std::exp(x[j] - top);
    T total = sum<T>(order(v), d, [&](int64_t j) { return y[j]; });
    if (v == softmax_static_buffer) total = stale_total(y, d);
    if (v == softmax_sum_eps) total += T(1e-5);
    const T reciprocal = 1 / total, log_sum = top + std::log(total);
    for (int64_t j = 0; j < d; ++j) {
      if (v == softmax_log_sum_exp) {
        y[j] = std::exp(x[j] - log_sum);
      } else {
        y[j] = v == softmax_reciprocal ? y[j] * reciprocal : y[j] / total;
      }
    }
  }
  return {output};
}

template <typename T>
Tensors backward(Variant v, const Tensor& input, const Tensor& output, const Tensor& incoming) {
  const int64_t n = rows(input), d = width(input);
  Tensor gradient = empty(input.shape(), input);
  const T *y = data<T>(output), *g = data<T>(incoming);
  T *dx = data<T>(gradient), dot = 0;
  for (int64_t row = 0; row < n; ++row, y += d, g += d, dx += d) {
    if (v != softmax_first_row_dot || row == 0) {
      dot = sum<T>(order(v), d, [&](int64_t j) { return y[j] * g[j]; });
    }
    for (int64_t j = 0; j < d; ++j) dx[j] = y[j] * (g[j] - dot);
  }
  return {gradient};
}

}  // namespace

KERNELS(ZOO_REGISTER_UNARY)
