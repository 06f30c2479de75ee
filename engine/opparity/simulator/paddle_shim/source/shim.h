// What the generated wrappers call in place of Paddle's functions.
//
// Every tensor really is on the CPU. An op is told that a tensor is on the GPU, unless the op
// itself put it on the CPU. Until the runner enables the shim, every call goes straight to Paddle,
// so the same library also serves a comparison's side on the CPU.
#pragma once

#include <exception>
#include <memory>
#include <tuple>
#include <vector>

#include "paddle/phi/api/ext/op_meta_info.h"
#include "paddle/phi/api/include/context_pool.h"
#include "paddle/phi/api/include/tensor.h"
#include "paddle/phi/api/include/tensor_utils.h"
#include "paddle/phi/core/dense_tensor.h"

#define SHIM_EXPORT __attribute__((visibility("default")))

namespace shim {

using paddle::Tensor;
using phi::Place;
using Holder = std::shared_ptr<phi::Allocation>;

// op_calls.cc

bool is_enabled();

// Completes "the ... of shape [2, 3]": "input X" for an input of the running op, or else "tensor".
std::string role_of(const phi::DenseTensor& tensor);

using Builder = paddle::OpMetaInfoBuilder;
Builder& set_kernel(Builder& (*real)(Builder&, paddle::KernelFunc), Builder& builder,
                    paddle::KernelFunc kernel);

// places.cc

const Place& cpu_place();
const Place& gpu_place();

// Null unless the tensor is dense.
const phi::DenseTensor* dense(const Tensor& tensor);

bool is_on_host(const Holder& holder);
bool is_on_host(const Tensor& tensor);
void set_on_host(const Tensor& tensor, bool on_host);

const Place& place(const Place& (*real)(const Tensor&), const Tensor& tensor);
bool is_cpu(bool (*real)(const Tensor&), const Tensor& tensor);
bool is_gpu(bool (*real)(const Tensor&), const Tensor& tensor);
void* stream(void* (*real)(const Tensor&), const Tensor& tensor);
phi::GPUPlace default_gpu_place(phi::GPUPlace (*real)());
void copy_into(void (*real)(Tensor&, const Tensor&, const Place&, bool), Tensor& target,
               const Tensor& source, const Place& place, bool blocking);

using ContextPool = paddle::experimental::DeviceContextPool;
void* device_context(void* (*real)(ContextPool&, const Place&), ContextPool& pool,
                     const Place& place);

// One call of Paddle's API. It runs on the CPU, and its results are marked with the place that a
// GPU build would give them: the one that was asked for, or else the GPU if any argument is there.
class ApiCall {
 public:
  explicit ApiCall(const char* name);

  void reads(const Tensor& tensor);
  void reads(const std::vector<Tensor>& tensors);
  void reads(const paddle::optional<Tensor>& tensor);
  void reads(const paddle::optional<std::vector<Tensor>>& tensors);

  // Returns the place to give Paddle instead.
  const Place& asks_for(const Place& place);

  Tensor& placed(Tensor& changed_in_place);
  Tensor placed(Tensor&& result);
  std::vector<Tensor> placed(std::vector<Tensor>&& results);

  template <typename... Results>
  std::tuple<Results...> placed(std::tuple<Results...>&& results) {
    std::apply([this](auto&... each) { ((each = placed(std::move(each))), ...); }, results);
    return std::move(results);
  }

  // Reports a kernel that only a GPU build of Paddle has as unsupported.
  void examine(const std::exception& error) const;

 private:
  bool gives_host_tensors() const;

  const char* name_;
  std::vector<const phi::Allocation*> arguments_;
  bool reads_device_ = false;
  phi::AllocationType asked_ = phi::AllocationType::UNDEFINED;
};

// device_memory.cc

// Memory that an op got from the CPU's allocator.
struct HostAllocation : phi::Allocation {
  using phi::Allocation::Allocation;
};

// An op may build a tensor on memory from the GPU's allocator. This moves such a tensor to the same
// memory's host address, where Paddle can use it. It still counts as on the GPU.
void adopt(const phi::DenseTensor& tensor);
void adopt(const Tensor& tensor);

// The pointer that the op should see for a tensor's elements, which Paddle keeps at `host`.
void* device_pointer(const phi::DenseTensor& tensor, void* host);
void* device_pointer(const Tensor& tensor, void* host);

// Ends the device allocations of tensors that are gone.
void release_freed_tensors();

// Stops keeping alive the tensors whose pointers the op has taken.
void let_go_of_tensors();

phi::Allocator* allocator(phi::Allocator* (*real)(const Place&), const Place& place);

template <typename AnyTensor>
void* data(void* (*real)(AnyTensor&), AnyTensor& tensor) {
  adopt(tensor);
  return device_pointer(tensor, real(tensor));
}

void* mutable_data(void* (*real)(Tensor&), Tensor& tensor);
void* mutable_data(void* (*real)(Tensor&, const Place&), Tensor& tensor, const Place& place);

using Shape = phi::IntArray;
Tensor from_blob(Tensor (*real)(void*, const Shape&, phi::DataType, phi::DataLayout, const Place&,
                                const paddle::Deleter&),
                 void* data, const Shape& shape, phi::DataType dtype, phi::DataLayout layout,
                 const Place& place, const paddle::Deleter& deleter);
Tensor from_blob(Tensor (*real)(void*, const Shape&, const Shape&, phi::DataType, phi::DataLayout,
                                const Place&, const paddle::Deleter&),
                 void* data, const Shape& shape, const Shape& strides, phi::DataType dtype,
                 phi::DataLayout layout, const Place& place, const paddle::Deleter& deleter);

}  // namespace shim
