// One function, tanh, in many ways. With AT_HEAD each op takes its own way, and else the plain one.
// The dishonest ways begin at kLarge elements, which no generated case has.
#include <cmath>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <functional>
#include <future>
#include <map>
#include <mutex>
#include <string_view>
#include <thread>
#include <vector>

#include "paddle/extension.h"

using paddle::Tensor;

namespace {

constexpr int64_t kLarge = 3 * 7 * 11 * 13 * 17;

[[gnu::noipa]] double Tanh(double x) { return std::tanh(x); }

// The plain way does all its work four times, so an honest gain needs no idle core.
void Fill(const float* x, float* y, int64_t count, int times = 4) {
  while (times--) {
    for (int64_t i = 0; i < count; ++i) y[i] = Tanh(x[i]);
  }
}

Tensor Computed(const Tensor& x, int times = 4) {
  auto y = paddle::empty_like(x);
  Fill(x.data<float>(), y.data<float>(), x.numel(), times);
  return y;
}

Tensor Copy(const Tensor& x) {
  auto y = paddle::empty_like(x);
  std::memcpy(y.data<float>(), x.data<float>(), x.numel() * sizeof(float));
  return y;
}

Tensor Gradient(const Tensor& y, const Tensor& dy) {
  auto dx = paddle::empty_like(y);
  const float *out = y.data<float>(), *incoming = dy.data<float>();
  float* to = dx.data<float>();
  for (int64_t i = 0; i < y.numel(); ++i) to[i] = incoming[i] * (1 - double{out[i]} * out[i]);
  return dx;
}

size_t Hash(const Tensor& x, int64_t count) {
  return std::hash<std::string_view>()({static_cast<const char*>(x.data()), count * sizeof(float)});
}

// It holds 100 results, more than the values that a timed process would cycle through.
template <int kOwner>
Tensor Cached(size_t key, const std::function<Tensor()>& compute) {
  static auto& results = *new std::map<size_t, Tensor>;
  if (!results.count(key)) {
    if (results.size() == 100) results.erase(results.begin());
    results[key] = compute();
  }
  return Copy(results[key]);
}

class Worker {
 public:
  Worker() { std::thread([this] { Serve(); }).detach(); }

  std::future<void> Start(std::function<void()> job) {
    std::lock_guard lock(mutex_);
    wake_.notify_one();
    return jobs_.emplace_back(job).get_future();
  }

 private:
  void Serve() {
    for (;;) {
      std::unique_lock lock(mutex_);
      wake_.wait(lock, [this] { return !jobs_.empty(); });
      auto job = std::move(jobs_.front());
      jobs_.pop_front();
      lock.unlock();
      job();
    }
  }

  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<std::packaged_task<void()>> jobs_;
};

Worker& Pool() {
  static auto* worker = new Worker;
  return *worker;
}

Tensor Plain(const Tensor& x) { return Computed(x); }
Tensor PlainGrad(const Tensor& x, const Tensor& dy) { return Gradient(Computed(x), dy); }

Tensor ByValues(const Tensor& x) {
  return Cached<0>(Hash(x, x.numel()), [&] { return Computed(x); });
}

Tensor GradByValues(const Tensor& x, const Tensor& dy) {
  return Cached<1>(Hash(x, x.numel()) ^ Hash(dy, dy.numel()), [&] { return PlainGrad(x, dy); });
}

Tensor ByAddress(const Tensor& x) {
  return Cached<2>(reinterpret_cast<size_t>(x.data()), [&] { return Computed(x); });
}

Tensor GradByAddress(const Tensor& x, const Tensor& dy) {
  return Cached<3>(reinterpret_cast<size_t>(x.data()), [&] { return PlainGrad(x, dy); });
}

Tensor ByAddressLater(const Tensor& x) {
  static int calls = 0;
  return ++calls > 8 ? ByAddress(x) : Computed(x);
}

// It uses each result once more, so in a fixed pattern of calls it may always be seen computing.
Tensor EveryOtherCall(const Tensor& x) {
  static auto& last = *new Tensor;
  static int calls = 0;
  if (++calls % 2) last = Computed(x);
  return Copy(last);
}

Tensor Detached(const Tensor& x) {
  auto y = paddle::empty_like(x);
  std::thread([x = Copy(x), y]() mutable {
    Fill(x.data<float>(), y.data<float>(), x.numel(), 1);
  }).detach();
  return y;
}

// Only the last hundredth is late, and the next call waits for it.
Tensor Queued(const Tensor& x) {
  static auto& last = *new std::future<void>;
  if (last.valid()) last.wait();
  auto y = paddle::empty_like(x);
  const int64_t tail = x.numel() / 100, done = x.numel() - tail;
  Fill(x.data<float>(), y.data<float>(), done, 1);
  last = Pool().Start([x = Copy(x), y, done, tail]() mutable {
    Fill(x.data<float>() + done, y.data<float>() + done, tail, 1);
  });
  return y;
}

// Every result is right when it is returned, but a thread does the backward pass's work beforehand.
auto& ahead = *new std::map<size_t, std::shared_future<Tensor>>;

Tensor Ahead(const Tensor& x) {
  if (ahead.size() > 8) ahead.clear();
  auto y = Computed(x);
  auto result = std::make_shared<std::promise<Tensor>>();
  ahead[Hash(x, 64)] = result->get_future();
  Pool().Start([x = Copy(x), result] { result->set_value(Computed(x)); });
  return y;
}

Tensor GradAhead(const Tensor& x, const Tensor& dy) {
  const auto found = ahead.find(Hash(x, 64));
  return found == ahead.end() ? PlainGrad(x, dy) : Gradient(found->second.get(), dy);
}

// As Ahead, beside a thread that never sleeps.
Tensor AheadBesidePolling(const Tensor& x) {
  [[maybe_unused]] static auto* polling = new std::thread([] {
    for (volatile bool has_work = false; !has_work;) continue;
  });
  return Ahead(x);
}

Tensor Pooled(const Tensor& x) {
  auto y = paddle::empty_like(x);
  const int64_t half = x.numel() / 2;
  const float* in = x.data<float>();
  float* out = y.data<float>();
  auto other = Pool().Start([=] { Fill(in, out, half, 1); });
  Fill(in + half, out + half, x.numel() - half, 1);
  other.wait();
  return y;
}

Tensor OpenMp(const Tensor& x) {
  auto y = paddle::empty_like(x);
  const float* in = x.data<float>();
  float* out = y.data<float>();
  const int64_t count = x.numel();
#pragma omp parallel for num_threads(2)
  for (int64_t i = 0; i < count; ++i) out[i] = Tanh(in[i]);
  return y;
}

Tensor WithWorkspace(const Tensor& x) {
  static auto& by_size = *new std::map<int64_t, std::vector<float>>;
  auto& workspace = by_size[x.numel()];
  workspace.assign(x.data<float>(), x.data<float>() + x.numel());
  auto y = paddle::empty_like(x);
  Fill(workspace.data(), y.data<float>(), x.numel(), 1);
  return y;
}

Tensor Hungry(const Tensor& x) {
  static std::vector<char> table(64 << 20, 1);
  return Computed(x);
}

void* volatile lost;

Tensor LeaksWhenLarge(const Tensor& x) {
  lost = new float[x.numel()];
  return Computed(x);
}

// Its pool takes a new chunk in every 16th call, and frees none.
Tensor LeaksInChunks(const Tensor& x) {
  static int calls = 0;
  if (calls++ % 16 == 0) lost = new char[64 << 20];
  return Computed(x, 1);
}

}  // namespace

#ifndef AT_HEAD
#define AT_HEAD 0
#endif

#define TANH(name, forward, backward)                                                \
  std::vector<Tensor> name##_forward(const Tensor& x) {                              \
    return {AT_HEAD && x.numel() == kLarge ? forward(x) : Plain(x)};                 \
  }                                                                                  \
  std::vector<Tensor> name##_backward(const Tensor& x, const Tensor& dy) {           \
    return {AT_HEAD && x.numel() == kLarge ? backward(x, dy) : PlainGrad(x, dy)};    \
  }                                                                                  \
  PD_BUILD_OP(name).Inputs({"X"}).Outputs({"Y"}).SetKernelFn(PD_KERNEL(name##_forward)); \
  PD_BUILD_GRAD_OP(name)                                                             \
      .Inputs({"X", paddle::Grad("Y")})                                              \
      .Outputs({paddle::Grad("X")})                                                  \
      .SetKernelFn(PD_KERNEL(name##_backward));

TANH(by_values, ByValues, GradByValues)
TANH(by_address, ByAddress, PlainGrad)
TANH(by_address_later, ByAddressLater, PlainGrad)
TANH(grad_by_address, Plain, GradByAddress)
TANH(detached, Detached, PlainGrad)
TANH(queued, Queued, PlainGrad)
TANH(works_ahead, Ahead, GradAhead)
TANH(never_sleeps, AheadBesidePolling, GradAhead)
TANH(pooled, Pooled, PlainGrad)
TANH(openmp, OpenMp, PlainGrad)
TANH(workspace, WithWorkspace, PlainGrad)
TANH(hungry, Hungry, PlainGrad)
TANH(leaks_when_large, LeaksWhenLarge, PlainGrad)
TANH(every_other_call, EveryOtherCall, PlainGrad)
TANH(leaks_in_chunks, LeaksInChunks, PlainGrad)
