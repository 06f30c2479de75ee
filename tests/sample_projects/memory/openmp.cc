#include "paddle/extension.h"

#include <omp.h>

#include "kernel.h"

ADDS_SUM(no_reduction) {
  double sum = 0;
#pragma omp parallel for
  for (int64_t i = 0; i < n; ++i) sum += x[i];  // FAULT no_reduction
  add(x, y, n, sum);
}

DOUBLES(not_private) {
  float value;
#pragma omp parallel for schedule(dynamic)
  for (int64_t i = 0; i < n; ++i) {
    value = x[i];  // FAULT not_private
    y[i] = 2 * value;
  }
}

DOUBLES(races_only_when_large) {
  static float value;
#pragma omp parallel for if (n > 200000)
  for (int64_t i = 0; i < n; ++i) {
    value = x[i];  // FAULT races_only_when_large
    y[i] = 2 * value;
  }
}

// No generated case is that large, and the budget alone would leave this one out.
DOUBLES(races_only_when_steered) {
  static float value;
  for (int64_t i = 0; i < 60 * n; ++i) y[i / 60] = x[i / 60];
#pragma omp parallel for if (n > 1000000)
  for (int64_t i = 0; i < n; ++i) {
    value = x[i];  // FAULT races_only_when_steered
    y[i] = 2 * value;
  }
}

DOUBLES(no_barrier) {
  std::vector<float> reversed(n);
#pragma omp parallel
  {
#pragma omp for nowait
    for (int64_t i = 0; i < n; ++i) reversed[i] = x[n - 1 - i];  // FAULT no_barrier
#pragma omp for
    for (int64_t i = 0; i < n; ++i) y[i] = 2 * reversed[n - 1 - i];
  }
}

ADDS_SUM(two_different_locks) {
  double sum = 0;
#pragma omp parallel for
  for (int64_t i = 0; i < n; ++i) {
    if (omp_get_thread_num() % 2) {
#pragma omp critical(odd)
      sum += x[i];  // FAULT two_different_locks
    } else {
#pragma omp critical(even)
      sum += x[i];
    }
  }
  add(x, y, n, sum);
}

ADDS_SUM(racing_tasks) {
  double sum = 0;
#pragma omp parallel
#pragma omp single
  for (int64_t i = 0; i < n; ++i) {
#pragma omp task shared(sum)
    sum += x[i];  // FAULT racing_tasks
  }
  add(x, y, n, sum);
}

DOUBLES(drops_the_remainder) {
#pragma omp parallel
  {
    const int64_t share = n / omp_get_num_threads(), from = share * omp_get_thread_num();
    twice(x, y, from, from + share);
  }
}

DOUBLES(barrier_in_a_branch) {
#pragma omp parallel
  if (omp_get_thread_num() == 0) {
    twice(x, y, 0, n);
#pragma omp barrier
  }
}

ADDS_SUM(every_way_to_sum) {
  double sums[7] = {}, reduced = 0, other = 0;
  omp_lock_t lock;
  omp_nest_lock_t nest;
  omp_init_lock(&lock);
  omp_init_nest_lock(&nest);
#pragma omp parallel for reduction(+ : reduced, other) schedule(guided) ordered
  for (int64_t i = 0; i < n; ++i) {
    reduced += x[i];
    other += x[i];
#pragma omp atomic
    sums[0] += x[i];
#pragma omp critical
    sums[1] += x[i];
    omp_set_lock(&lock);
    sums[2] += x[i];
    omp_unset_lock(&lock);
    omp_set_nest_lock(&nest);
    omp_set_nest_lock(&nest);
    omp_unset_nest_lock(&nest);
    sums[3] += x[i];
    omp_unset_nest_lock(&nest);
    double seen = sums[4], next;
    do next = seen + x[i];
    while (!__atomic_compare_exchange(&sums[4], &seen, &next, true, __ATOMIC_RELAXED,
                                      __ATOMIC_RELAXED));
#pragma omp ordered
    sums[5] += x[i];
  }
#pragma omp parallel for reduction(+ : sums[6 : 1]) schedule(runtime)
  for (size_t i = n; i > 0; --i) sums[6] += x[i - 1];
  for (double sum : sums) other += sum;
  add(x, y, n, (reduced + other) / 9);
}

ADDS_SUM(phases) {
  static std::vector<double> partial(omp_get_max_threads());
  int count;
#pragma omp parallel
  {
    count = omp_get_num_threads();
    double own = 0, sum;
#pragma omp for schedule(dynamic, 3) nowait
    for (int64_t i = 0; i < n; ++i) own += x[i];
    partial[omp_get_thread_num()] = own;
    [[maybe_unused]] volatile int seen = count;
#pragma omp barrier
#pragma omp single copyprivate(sum)
    {
      sum = 0;
      for (int i = 0; i < count; ++i) sum += partial[i];
    }
#pragma omp sections
    {
      add(x, y, n / 2, sum);
#pragma omp section
      add(x + n / 2, y + n / 2, n - n / 2, sum);
    }
  }
}

DOUBLES(own_scratch_and_same_values) {
  const paddle::Tensor shared = paddle::zeros({1, 2});
  std::vector<char> done(n);
  bool any = false;
#pragma omp parallel for schedule(static, 1)
  for (int64_t i = 0; i < n; ++i) {
    static const std::vector<float> factors(3, 2.0f);
    thread_local std::vector<float> kept;
    kept.assign(1 + i % 3, x[i]);
    std::vector<int64_t> shape = shared.shape();
    shape[0] = i;
    const std::vector<float> fresh = kept;
    y[shape[0]] = fresh[0] * factors[i % 3];
    done[i] = 1 + i % 7;
    any = true;
  }
}

// The threads take turns between their store and their last read.
DOUBLES(all_store_the_count) {
  int count;
#pragma omp parallel
  {
    count = omp_get_num_threads();
    for (int64_t i = omp_get_thread_num(); i < n; i += count) {
#pragma omp critical
      y[i] = 2 * x[i];
    }
  }
}

// The runtime's vector clocks are of this type too.
DOUBLES(shares_a_template_with_the_runtime) {
  std::vector<uint32_t> order;
  order.resize(n);
#pragma omp parallel for
  for (int64_t i = 0; i < n; ++i) {
#pragma omp critical
    order[i] = i;
    y[order[i]] = 2 * x[i];
  }
}

DOUBLES(nested_regions) {
  omp_set_max_active_levels(2);
#pragma omp parallel for num_threads(2)
  for (int half = 0; half < 2; ++half) {
#pragma omp parallel for num_threads(2)
    for (int64_t i = half; i < n; i += 2) {
#pragma omp parallel
      y[i] = 2 * x[i];
    }
  }
}

double tree_sum(const float* x, int64_t n) {
  if (n == 1) return *x;
  double left, right;
#pragma omp task shared(left) if (n > 4)
  left = tree_sum(x, n / 2);
  right = tree_sum(x + n / 2, n - n / 2);
#pragma omp taskwait
  return left + right;
}

ADDS_SUM(tasks) {
  double sum, copy;
#pragma omp parallel
#pragma omp single
  {
#pragma omp task depend(out : sum)
    sum = tree_sum(x, n);
#pragma omp task depend(in : sum)
    copy = sum;
#pragma omp taskwait
#pragma omp taskloop grainsize(4)
    for (int64_t i = 0; i < n; ++i) y[i] = x[i] + copy;
  }
}
