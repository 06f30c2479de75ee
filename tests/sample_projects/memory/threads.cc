#include "paddle/extension.h"

#include <condition_variable>
#include <future>
#include <queue>
#include <shared_mutex>

#include "kernel.h"

using Part = std::function<void(int64_t, int64_t)>;

void on_threads(int64_t n, const Part& part, int count = std::thread::hardware_concurrency()) {
  std::vector<std::thread> threads;
  for (int t = 0; t < count; ++t) threads.emplace_back(part, n * t / count, n * (t + 1) / count);
  for (std::thread& thread : threads) thread.join();
}

class Pool {
 public:
  Pool() {
    for (int i = 0; i < 3; ++i) std::thread([this] { work(); }).detach();
  }

  void run(int64_t n, const Part& part) {
    std::vector<std::future<void>> results;
    for (int t = 0; t < 6; ++t) {
      std::packaged_task<void()> task([&, t] { part(n * t / 6, n * (t + 1) / 6); });
      results.push_back(task.get_future());
      const std::lock_guard<std::mutex> lock(mutex_);
      tasks_.push(std::move(task));
      has_work_.notify_one();
    }
    for (auto& result : results) result.get();
  }

 private:
  void work() {
    for (;;) {
      std::unique_lock<std::mutex> lock(mutex_);
      has_work_.wait(lock, [&] { return !tasks_.empty(); });
      auto task = std::move(tasks_.front());
      tasks_.pop();
      lock.unlock();
      task();
    }
  }

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::queue<std::packaged_task<void()>> tasks_;
};
Pool& pool = *new Pool;

ADDS_SUM(unguarded_threads) {
  double sum = 0;
  on_threads(n, [&](int64_t from, int64_t to) {
    for (int64_t i = from; i < to; ++i) sum += x[i];  // FAULT unguarded_threads
  });
  add(x, y, n, sum);
}

ADDS_SUM(unguarded_pool) {
  double sum = 0;
  pool.run(n, [&](int64_t from, int64_t to) {
    for (int64_t i = from; i < to; ++i) sum += x[i];  // FAULT unguarded_pool
  });
  add(x, y, n, sum);
}

ADDS_SUM(writes_under_a_read_lock) {
  double sum = 0;
  std::shared_mutex mutex;
  on_threads(n, [&](int64_t from, int64_t to) {
    const std::shared_lock<std::shared_mutex> lock(mutex);
    for (int64_t i = from; i < to; ++i) sum += x[i];  // FAULT writes_under_a_read_lock
  });
  add(x, y, n, sum);
}

DOUBLES(shares_one_scratch) {
  std::vector<float> scratch(1);
  std::atomic<int64_t> next{0};
  on_threads(n, [&](int64_t, int64_t) {
    for (int64_t i; (i = next++) < n;) {
      std::memcpy(scratch.data(), x + i, sizeof *x);  // FAULT shares_one_scratch
      y[i] = 2 * scratch[0];
    }
  });
}

void hand_over(const float* x, float* y, int64_t n, std::memory_order order, bool is_fenced) {
  std::vector<float> copy(n);
  std::atomic<bool> is_ready{false};
  std::thread reader([&] {
    while (!is_ready.load(order)) continue;
    if (is_fenced) std::atomic_thread_fence(std::memory_order_acquire);
    twice(copy.data(), y, 0, n);
  });
  for (int64_t i = 0; i < n; ++i) copy[i] = x[i];  // FAULT relaxed_flag
  if (is_fenced) std::atomic_thread_fence(std::memory_order_release);
  is_ready.store(true, order);
  reader.join();
}
DOUBLES(relaxed_flag) { hand_over(x, y, n, std::memory_order_relaxed, false); }
DOUBLES(ordered_flags) {
  hand_over(x, y, n, std::memory_order_relaxed, true);
  hand_over(x, y, n, std::memory_order_seq_cst, false);
}

DOUBLES(thread_pool) {
  pool.run(n, [&](int64_t from, int64_t to) { twice(x, y, from, to); });
}

ADDS_SUM(standard_library) {
  double sum = 0, factor = 0;
  std::once_flag once;
  std::shared_mutex mutex;
  std::timed_mutex timed;
  on_threads(n, [&](int64_t from, int64_t to) {
    std::call_once(once, [&] { factor = 1; });
    auto own = std::async(std::launch::async, [&] {
      thread_local double part;
      for (int64_t i = from; i < to; ++i) part += factor * x[i];
      return part;
    });
    while (own.wait_for(std::chrono::microseconds(50)) != std::future_status::ready) continue;
    while (!timed.try_lock_for(std::chrono::milliseconds(1))) std::this_thread::yield();
    timed.unlock();
    std::this_thread::sleep_for(std::chrono::microseconds(1));
    std::unique_lock<std::shared_mutex> writing(mutex);
    sum += own.get();
    writing.unlock();
    const std::shared_lock<std::shared_mutex> reading(mutex);
    [[maybe_unused]] volatile double so_far = sum;
  });
  add(x, y, n, sum);
}

ADDS_SUM(posix_threads) {
  struct Shared {
    const float* x;
    int64_t n;
    pthread_barrier_t barrier;
    double halves[2], sum;
  } shared{x, n};
  pthread_barrier_init(&shared.barrier, nullptr, 2);
  pthread_t other;
  const auto second_half = [](void* argument) -> void* {
    Shared& own = *static_cast<Shared*>(argument);
    for (int64_t i = own.n / 2; i < own.n; ++i) own.halves[1] += own.x[i];
    pthread_barrier_wait(&own.barrier);
    own.sum = own.halves[0] + own.halves[1];
    pthread_exit(nullptr);
  };
  pthread_create(&other, nullptr, second_half, &shared);
  for (int64_t i = 0; i < n / 2; ++i) shared.halves[0] += x[i];
  pthread_barrier_wait(&shared.barrier);
  pthread_join(other, nullptr);
  pthread_barrier_destroy(&shared.barrier);
  add(x, y, n, shared.sum);
}

// Its bits depend on the order in which the threads get the lock.
ADDS_SUM(sums_in_any_order) {
  static int calls = 0;
  const int first = ++calls % 4;
  float sum = 0;
  std::mutex mutex;
  const auto part = [&](int64_t from, int64_t to) {
    std::this_thread::sleep_for(std::chrono::milliseconds(from == n * first / 4 ? 0 : 2));
    const std::lock_guard<std::mutex> lock(mutex);
    for (int64_t i = from; i < to; ++i) sum += x[i];
  };
  on_threads(n, part, 4);
  add(x, y, n, sum);
}
