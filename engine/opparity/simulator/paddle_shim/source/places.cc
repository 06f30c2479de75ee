// Keeps track of which tensors an op has put on the CPU, and answers its questions about places.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <string>

#include "opparity_sim.h"
#include "shim.h"

extern "C" SHIM_EXPORT cudaStream_t opparity_shim_stream() {
  static const cudaStream_t stream = [] {
    cudaStream_t made = nullptr;
    cudaStreamCreate(&made);
    return made;
  }();
  return stream;
}

namespace shim {
namespace {

std::mutex mutex;

// By memory and not by tensor, so that views follow. Never destroyed, since an op's static tensors
// may outlive this library's.
auto& host_memory = *new std::map<const phi::Allocation*, std::weak_ptr<phi::Allocation>>;

// The addresses of tensors that Python has moved to the CPU.
auto& moved_by_python = *new std::set<const void*>;

Holder holder_of(const Tensor& tensor) {
  adopt(tensor);
  return dense(tensor) ? dense(tensor)->Holder() : nullptr;
}

bool is_host_place(const Place& place) { return place.GetType() != phi::AllocationType::GPU; }

}  // namespace

const Place& cpu_place() {
  static const Place place = phi::CPUPlace();
  return place;
}

const Place& gpu_place() {
  static const Place place = phi::GPUPlace(0);
  return place;
}

const phi::DenseTensor* dense(const Tensor& tensor) {
  if (!tensor.defined() || !tensor.is_dense_tensor()) return nullptr;
  return static_cast<const phi::DenseTensor*>(tensor.impl().get());
}

bool is_on_host(const Holder& holder) {
  if (!is_enabled() || dynamic_cast<const HostAllocation*>(holder.get())) return true;
  const std::lock_guard lock(mutex);
  // Python may drop its tensor while Paddle still keeps the memory for the backward pass.
  if (holder && moved_by_python.count(holder->ptr())) host_memory[holder.get()] = holder;
  const auto found = host_memory.find(holder.get());
  return found != host_memory.end() && !found->second.expired();
}

bool is_on_host(const Tensor& tensor) { return is_on_host(holder_of(tensor)); }

void set_on_host(const Tensor& tensor, bool on_host) {
  const Holder holder = holder_of(tensor);
  if (!is_enabled() || !holder) return;
  const std::lock_guard lock(mutex);
  for (auto each = host_memory.begin(); each != host_memory.end();) {
    each = each->second.expired() ? host_memory.erase(each) : std::next(each);
  }
  if (on_host) {
    host_memory[holder.get()] = holder;
  } else {
    host_memory.erase(holder.get());
  }
}

// Paddle is asked first, so that a tensor without memory gets Paddle's own answer or error.
const Place& place(const Place& (*real)(const Tensor&), const Tensor& tensor) {
  const Place& own = real(tensor);
  return own == cpu_place() && !is_on_host(tensor) ? gpu_place() : own;
}

bool is_cpu(bool (*real)(const Tensor&), const Tensor& tensor) {
  return real(tensor) && is_on_host(tensor);
}

bool is_gpu(bool (*)(const Tensor&), const Tensor& tensor) {
  return !is_on_host(tensor) && tensor.is_cpu();
}

// The CPU build exports another function under this name, so Paddle must not be asked.
void* stream(void* (*)(const Tensor&), const Tensor&) { return opparity_shim_stream(); }

phi::GPUPlace default_gpu_place(phi::GPUPlace (*real)()) {
  return is_enabled() ? phi::GPUPlace(0) : real();
}

void copy_into(void (*real)(Tensor&, const Tensor&, const Place&, bool), Tensor& target,
               const Tensor& source, const Place& place, bool blocking) {
  if (!is_enabled()) return real(target, source, place, blocking);
  // Paddle refuses to move a tensor that has memory.
  PD_CHECK(!target.initialized() || is_on_host(target) == is_host_place(place),
           "Tensor::copy_ was given ", place, ", which is not where its target is.");
  real(target, source, cpu_place(), blocking);
  set_on_host(target, is_host_place(place));
}

void* device_context(void* (*real)(ContextPool&, const Place&), ContextPool& pool,
                     const Place& place) {
  if (is_enabled() && !is_host_place(place)) {
    opparity_sim_report("unsupported", "unsupported", "phi::GPUContext");
  }
  return real(pool, place);
}

// Any call may allocate, and a GPU's allocator would then hand out what has been freed.
ApiCall::ApiCall(const char* name) : name_(name) { release_freed_tensors(); }

void ApiCall::reads(const Tensor& tensor) {
  if (!tensor.defined()) return;
  arguments_.push_back(holder_of(tensor).get());
  reads_device_ |= !is_on_host(tensor);
}

void ApiCall::reads(const std::vector<Tensor>& tensors) {
  for (const Tensor& tensor : tensors) reads(tensor);
}

void ApiCall::reads(const paddle::optional<Tensor>& tensor) {
  if (tensor) reads(*tensor);
}

void ApiCall::reads(const paddle::optional<std::vector<Tensor>>& tensors) {
  if (tensors) reads(*tensors);
}

const Place& ApiCall::asks_for(const Place& place) {
  asked_ = place.GetType();
  return is_enabled() && asked_ != phi::AllocationType::UNDEFINED ? cpu_place() : place;
}

bool ApiCall::gives_host_tensors() const {
  if (asked_ == phi::AllocationType::UNDEFINED) return !reads_device_;
  return asked_ != phi::AllocationType::GPU;
}

Tensor& ApiCall::placed(Tensor& changed_in_place) {
  set_on_host(changed_in_place, gives_host_tensors());
  return changed_in_place;
}

Tensor ApiCall::placed(Tensor&& result) {
  const Holder holder = holder_of(result);
  if (!is_enabled() || !holder) return std::move(result);
  const bool is_view = std::count(arguments_.begin(), arguments_.end(), holder.get()) > 0;
  if (is_view) {
    const bool moves = asked_ != phi::AllocationType::UNDEFINED &&
                       is_on_host(holder) != gives_host_tensors();
    if (!moves) return std::move(result);
    // Paddle saw no need to copy from the CPU to the CPU.
    Tensor copy;
    copy.copy_(result, cpu_place(), true);
    result = copy;
  }
  set_on_host(result, gives_host_tensors());
  return std::move(result);
}

std::vector<Tensor> ApiCall::placed(std::vector<Tensor>&& results) {
  for (Tensor& each : results) each = placed(std::move(each));
  return std::move(results);
}

void ApiCall::examine(const std::exception& error) const {
  const std::string text = error.what();
  if (!is_enabled() || gives_host_tensors() || text.find("is not registered") == text.npos) return;
  const std::string what = std::string(name_) + " on these dtypes, for which Paddle has no CPU kernel";
  opparity_sim_report("unsupported", "unsupported", what.c_str());
}

}  // namespace shim

// The runner calls this for the result of `Tensor.cpu()`, and again when that is gone.
extern "C" SHIM_EXPORT void opparity_shim_set_moved(const void* address, int is_on_host) {
  const std::lock_guard lock(shim::mutex);
  if (is_on_host) {
    shim::moved_by_python.insert(address);
  } else {
    shim::moved_by_python.erase(address);
  }
}
