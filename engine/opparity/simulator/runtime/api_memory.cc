// CUDA's functions that allocate, copy and fill memory, with their pointers and bounds checked.
#include <cstring>

#pragma GCC visibility push(default)
#include <cuda_runtime_api.h>
#pragma GCC visibility pop

#include "allocations.h"
#include "device.h"
#include "findings.h"
#include "modules.h"

using namespace sim;

namespace {

enum Side { HOST, DEVICE, EITHER };

// The host address of `bytes` bytes at `pointer`. Reports a fault, and returns null.
u8* resolve(const char* function, const char* role, const void* pointer, u64 bytes, Side side) {
  auto reject = [&](const char* check, const std::string& why) -> u8* {
    refuse(cudaErrorInvalidValue, check, format("The %s of %s %s.", role, function, why.c_str()));
    return nullptr;
  };
  u64 address = u64(pointer);
  if (!address) return reject("pointer", "is a null pointer");
  Region* region = find_region(address);
  if (!region) {
    if (is_device_address(address)) return reject("pointer", "points into no allocation");
    if (side == DEVICE) return reject("pointer", "must be device memory, but is a host pointer");
    return reinterpret_cast<u8*>(address);
  }
  if (!region->references) return reject("pointer", format("is %s, which was freed", region->name));
  if (side == HOST && is_device_address(address)) {
    return reject("pointer",
                  format("is declared to be host memory, but is %s on the device", region->name));
  }
  u64 offset = address - region->begin;
  if (offset > region->size || bytes > region->size - offset) {
    return reject("bounds", format("is out of bounds: %lu bytes from %s", bytes,
                                   describe_position(offset, region->name, region->size).c_str()));
  }
  return region->host + offset;
}

// The rows of a copy or a fill.
struct Rows {
  size_t width, height;
  u64 extent(size_t pitch) const { return (height - 1) * pitch + width; }
};

cudaError_t copy(const char* function, void* to, size_t to_pitch, const void* from,
                 size_t from_pitch, Rows rows, cudaMemcpyKind kind) {
  if (!rows.width || !rows.height) return cudaSuccess;
  if (rows.width > to_pitch || rows.width > from_pitch) {
    return refuse(cudaErrorInvalidPitchValue, "api",
                  format("The rows of %s are wider than their pitch.", function));
  }
  auto side = [&](cudaMemcpyKind crossing) {
    if (kind == cudaMemcpyDefault) return EITHER;
    return kind == crossing || kind == cudaMemcpyDeviceToDevice ? DEVICE : HOST;
  };
  RuntimeLock lock;
  u8* target =
      resolve(function, "destination", to, rows.extent(to_pitch), side(cudaMemcpyHostToDevice));
  u8* source =
      resolve(function, "source", from, rows.extent(from_pitch), side(cudaMemcpyDeviceToHost));
  if (!target || !source) return cudaErrorInvalidValue;
  for (size_t row = 0; row < rows.height; row++) {
    memmove(target + row * to_pitch, source + row * from_pitch, rows.width);
  }
  return cudaSuccess;
}

cudaError_t fill(const char* function, void* to, size_t pitch, int value, Rows rows) {
  if (!rows.width || !rows.height) return cudaSuccess;
  RuntimeLock lock;
  u8* target = resolve(function, "destination", to, rows.extent(pitch), DEVICE);
  if (!target) return cudaErrorInvalidValue;
  for (size_t row = 0; row < rows.height; row++) memset(target + row * pitch, value, rows.width);
  return cudaSuccess;
}

cudaError_t provide(const char* function, void** pointer, size_t bytes, Origin origin) {
  if (!pointer) return set_error(cudaErrorInvalidValue);
  *pointer = nullptr;
  if (!bytes) return cudaSuccess;
  RuntimeLock lock;
  Region* region = allocate(bytes, origin, format("a buffer from %s", function));
  if (!region) return set_error(cudaErrorMemoryAllocation);
  *pointer = reinterpret_cast<void*>(region->begin);
  return cudaSuccess;
}

cudaError_t take_back(const char* function, void* pointer, Origin origin) {
  if (!pointer) return cudaSuccess;
  RuntimeLock lock;
  Region* region = find_region(u64(pointer));
  bool owned = region && region->begin == u64(pointer) &&
               (region->origin == MANAGED ? origin == MALLOC : region->origin == origin);
  if (!owned || !region->references) {
    const char* why = owned ? "was freed already" : "no matching allocation returned";
    return refuse(cudaErrorInvalidValue, "pointer",
                  format("%s is given a pointer that %s.", function, why));
  }
  release(*region);
  return cudaSuccess;
}

}  // namespace

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  return provide(__func__, pointer, bytes, MALLOC);
}
cudaError_t cudaMallocAsync(void** pointer, size_t bytes, cudaStream_t) {
  return provide(__func__, pointer, bytes, MALLOC);
}
cudaError_t cudaMallocPitch(void** pointer, size_t* pitch, size_t width, size_t height) {
  *pitch = (width + 511) / 512 * 512;
  return provide(__func__, pointer, *pitch * height, MALLOC);
}
cudaError_t cudaMallocManaged(void** pointer, size_t bytes, unsigned) {
  return provide(__func__, pointer, bytes, MANAGED);
}
cudaError_t cudaMallocHost(void** pointer, size_t bytes) {
  return provide(__func__, pointer, bytes, PINNED);
}
cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned) {
  return provide(__func__, pointer, bytes, PINNED);
}
cudaError_t cudaFree(void* pointer) { return take_back(__func__, pointer, MALLOC); }
cudaError_t cudaFreeAsync(void* pointer, cudaStream_t) {
  return take_back(__func__, pointer, MALLOC);
}
cudaError_t cudaFreeHost(void* pointer) { return take_back(__func__, pointer, PINNED); }

cudaError_t cudaHostGetDevicePointer(void** device, void* host, unsigned) {
  RuntimeLock lock;
  if (!resolve(__func__, "argument", host, 0, DEVICE)) return cudaErrorInvalidValue;
  *device = host;
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  RuntimeLock lock;
  *attributes = {};
  Region* region = find_region(u64(pointer));
  if (!region || !region->references) {
    attributes->type = cudaMemoryTypeUnregistered;
    attributes->device = cudaInvalidDeviceId;
  } else {
    attributes->type = region->origin == PINNED    ? cudaMemoryTypeHost
                       : region->origin == MANAGED ? cudaMemoryTypeManaged
                                                   : cudaMemoryTypeDevice;
    attributes->devicePointer = const_cast<void*>(pointer);
  }
  if (!is_device_address(u64(pointer))) attributes->hostPointer = const_cast<void*>(pointer);
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  cudaError_t error = copy(__func__, to, bytes, from, bytes, {bytes, 1}, kind);
  return error ? error : take_kernel_error();
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t) {
  return copy(__func__, to, bytes, from, bytes, {bytes, 1}, kind);
}
cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                         size_t width, size_t height, cudaMemcpyKind kind) {
  return copy(__func__, to, to_pitch, from, from_pitch, {width, height}, kind);
}
cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t width, size_t height, cudaMemcpyKind kind, cudaStream_t) {
  return copy(__func__, to, to_pitch, from, from_pitch, {width, height}, kind);
}

cudaError_t cudaMemset(void* to, int value, size_t bytes) {
  return fill(__func__, to, bytes, value, {bytes, 1});
}
cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t) {
  return fill(__func__, to, bytes, value, {bytes, 1});
}
cudaError_t cudaMemset2D(void* to, size_t pitch, int value, size_t width, size_t height) {
  return fill(__func__, to, pitch, value, {width, height});
}
cudaError_t cudaMemset2DAsync(void* to, size_t pitch, int value, size_t width, size_t height,
                              cudaStream_t) {
  return fill(__func__, to, pitch, value, {width, height});
}

cudaError_t cudaGetSymbolAddress(void** pointer, const void* variable) {
  RuntimeLock lock;
  Symbol* symbol = find_symbol(variable);
  if (!symbol) {
    return refuse(cudaErrorInvalidSymbol, "pointer",
                  "A symbol that was passed to CUDA is no __device__ or __constant__ variable.");
  }
  *pointer = reinterpret_cast<void*>(variable_address(*symbol));
  return *pointer ? cudaSuccess : set_error(cudaErrorNotSupported);
}

cudaError_t cudaGetSymbolSize(size_t* bytes, const void* variable) {
  RuntimeLock lock;
  void* pointer;
  if (cudaError_t error = cudaGetSymbolAddress(&pointer, variable)) return error;
  *bytes = find_region(u64(pointer))->size;
  return cudaSuccess;
}

cudaError_t cudaMemcpyToSymbol(const void* variable, const void* from, size_t bytes, size_t offset,
                               cudaMemcpyKind kind) {
  void* to;
  if (cudaError_t error = cudaGetSymbolAddress(&to, variable)) return error;
  return copy(__func__, static_cast<u8*>(to) + offset, bytes, from, bytes, {bytes, 1}, kind);
}
cudaError_t cudaMemcpyFromSymbol(void* to, const void* variable, size_t bytes, size_t offset,
                                 cudaMemcpyKind kind) {
  void* from;
  if (cudaError_t error = cudaGetSymbolAddress(&from, variable)) return error;
  return copy(__func__, to, bytes, static_cast<u8*>(from) + offset, bytes, {bytes, 1}, kind);
}
cudaError_t cudaMemcpyToSymbolAsync(const void* variable, const void* from, size_t bytes,
                                    size_t offset, cudaMemcpyKind kind, cudaStream_t) {
  return cudaMemcpyToSymbol(variable, from, bytes, offset, kind);
}
cudaError_t cudaMemcpyFromSymbolAsync(void* to, const void* variable, size_t bytes, size_t offset,
                                      cudaMemcpyKind kind, cudaStream_t) {
  return cudaMemcpyFromSymbol(to, variable, bytes, offset, kind);
}
