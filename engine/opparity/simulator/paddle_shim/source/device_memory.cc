// Turns the memory of tensors into device allocations, for as long as each tensor lives.
#include <cuda_runtime_api.h>

#include <map>
#include <mutex>
#include <string>

#include "opparity_sim.h"
#include "shim.h"

namespace shim {
namespace {

struct Registration {
  void* device;
  std::weak_ptr<phi::Allocation> holder;
  // A GPU's allocator leaves a freed tensor's memory alone until it allocates again, so a kernel
  // may use it until then. The CPU's would not, so the tensor is kept.
  Holder kept;
};

// Recursive, since dropping a tensor may run an op's own deleter.
std::recursive_mutex mutex;

using Extent = std::tuple<const phi::Allocation*, void*, size_t>;
auto& registrations = *new std::map<Extent, Registration>;

// The bytes from its first element to the end of its last. A pybind11 function gets strided views.
size_t span_of(const phi::DenseTensor& tensor) {
  if (tensor.numel() <= 0) return 0;
  int64_t elements = tensor.numel();
  if (!tensor.meta().is_contiguous()) {
    elements = 1;
    for (int axis = 0; axis < tensor.dims().size(); ++axis) {
      elements += (tensor.dims()[axis] - 1) * std::max<int64_t>(tensor.strides()[axis], 0);
    }
  }
  return elements * phi::SizeOf(tensor.dtype());
}

std::string name_of(const phi::DenseTensor& tensor) {
  return "the " + phi::DataTypeToString(tensor.dtype()) + " " + role_of(tensor) + " of shape " +
         tensor.dims().to_str();
}

// What `paddle::GetAllocator` gives for the GPU.
class DeviceAllocator : public phi::Allocator {
 public:
  AllocationPtr Allocate(size_t bytes) override {
    void* device = nullptr;
    PD_CHECK(cudaMalloc(&device, bytes) == cudaSuccess, "Cannot allocate ", bytes, " bytes.");
    const auto free = [](phi::Allocation* allocation) {
      cudaFree(allocation->ptr());
      delete allocation;
    };
    return AllocationPtr(new phi::Allocation(device, bytes, gpu_place()), free);
  }
};

// What `paddle::GetAllocator` gives for the CPU.
class HostAllocator : public phi::Allocator {
 public:
  explicit HostAllocator(phi::Allocator* paddles) : paddles_(paddles) {}

  AllocationPtr Allocate(size_t bytes) override {
    const Holder owner = paddles_->Allocate(bytes);
    return AllocationPtr(new HostAllocation(owner->ptr(), bytes, cpu_place()),
                         [owner](phi::Allocation* allocation) { delete allocation; });
  }

 private:
  phi::Allocator* paddles_;
};

// `make` calls Paddle's from_blob with an address, a place and a deleter.
template <typename Make>
Tensor over_blob(Make make, void* data, const Place& place, const paddle::Deleter& deleter) {
  if (!is_enabled()) return make(data, place, deleter);
  const bool on_device = opparity_sim_is_device_pointer(data);
  if (data && !on_device && place.GetType() == phi::AllocationType::GPU) {
    opparity_sim_report("fault", "pointer", "from_blob was given a host pointer and a GPU place.");
  }
  paddle::Deleter with_own_pointer;
  if (deleter) with_own_pointer = [deleter, data](void*) { deleter(data); };
  Tensor tensor = make(opparity_sim_host_pointer(data), cpu_place(), with_own_pointer);
  set_on_host(tensor, !on_device);
  return tensor;
}

}  // namespace

void adopt(const phi::DenseTensor& tensor) {
  const Holder owner = tensor.Holder();
  if (!owner || owner->place() != gpu_place()) return;
  void* host = opparity_sim_host_pointer(owner->ptr());
  // Paddle hides its setter from custom ops, so this file is compiled with -fno-access-control.
  const_cast<phi::DenseTensor&>(tensor).holder_ =
      Holder(new phi::Allocation(host, owner->size(), cpu_place()),
             [owner](phi::Allocation* allocation) { delete allocation; });
}

void adopt(const Tensor& tensor) {
  if (dense(tensor)) adopt(*dense(tensor));
}

void* device_pointer(const phi::DenseTensor& tensor, void* host) {
  const Holder& holder = tensor.Holder();
  if (!host || is_on_host(holder)) return host;
  const std::lock_guard lock(mutex);
  const size_t bytes = span_of(tensor);
  const Extent extent{holder.get(), host, bytes};
  auto found = registrations.find(extent);
  if (found != registrations.end() && found->second.holder.expired()) {
    opparity_sim_release(found->second.device);
    registrations.erase(found);
    found = registrations.end();
  }
  if (found == registrations.end()) {
    void* device = opparity_sim_register(host, bytes, name_of(tensor).c_str());
    found = registrations.emplace(extent, Registration{device, holder, nullptr}).first;
  }
  found->second.kept = holder;
  return found->second.device;
}

void* device_pointer(const Tensor& tensor, void* host) {
  if (dense(tensor)) return device_pointer(*dense(tensor), host);
  if (is_enabled() && host) {
    opparity_sim_report("unsupported", "unsupported", "Tensor::data of a tensor that is not dense");
  }
  return host;
}

void release_freed_tensors() {
  const std::lock_guard lock(mutex);
  std::map<const phi::Allocation*, long> kept_here;
  for (const auto& [extent, each] : registrations) kept_here[std::get<0>(extent)] += !!each.kept;
  std::vector<Holder> dropped;
  for (auto each = registrations.begin(); each != registrations.end();) {
    if (each->second.holder.use_count() > kept_here[std::get<0>(each->first)]) {
      ++each;
      continue;
    }
    opparity_sim_release(each->second.device);
    dropped.push_back(std::move(each->second.kept));
    each = registrations.erase(each);
  }
}

void let_go_of_tensors() {
  release_freed_tensors();
  const std::lock_guard lock(mutex);
  for (auto& [extent, each] : registrations) each.kept.reset();
}

phi::Allocator* allocator(phi::Allocator* (*real)(const Place&), const Place& place) {
  if (!is_enabled()) return real(place);
  static phi::Allocator* const on_device = new DeviceAllocator;
  static phi::Allocator* const on_host = new HostAllocator(real(cpu_place()));
  return place.GetType() == phi::AllocationType::GPU ? on_device : on_host;
}

// Both may give the tensor new memory.
void* mutable_data(void* (*real)(Tensor&), Tensor& tensor) {
  const bool on_host = is_on_host(tensor);
  void* host = real(tensor);
  set_on_host(tensor, on_host);
  return device_pointer(tensor, host);
}

void* mutable_data(void* (*real)(Tensor&, const Place&), Tensor& tensor, const Place& place) {
  void* host = real(tensor, is_enabled() ? cpu_place() : place);
  set_on_host(tensor, place.GetType() != phi::AllocationType::GPU);
  return device_pointer(tensor, host);
}

Tensor from_blob(Tensor (*real)(void*, const Shape&, phi::DataType, phi::DataLayout, const Place&,
                                const paddle::Deleter&),
                 void* data, const Shape& shape, phi::DataType dtype, phi::DataLayout layout,
                 const Place& place, const paddle::Deleter& deleter) {
  const auto make = [&](void* address, const Place& where, const paddle::Deleter& free) {
    return real(address, shape, dtype, layout, where, free);
  };
  return over_blob(make, data, place, deleter);
}

Tensor from_blob(Tensor (*real)(void*, const Shape&, const Shape&, phi::DataType, phi::DataLayout,
                                const Place&, const paddle::Deleter&),
                 void* data, const Shape& shape, const Shape& strides, phi::DataType dtype,
                 phi::DataLayout layout, const Place& place, const paddle::Deleter& deleter) {
  const auto make = [&](void* address, const Place& where, const paddle::Deleter& free) {
    return real(address, shape, strides, dtype, layout, where, free);
  };
  return over_blob(make, data, place, deleter);
}

}  // namespace shim
