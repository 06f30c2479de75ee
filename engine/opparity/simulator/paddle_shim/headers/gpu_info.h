// Stands in for Paddle's gpu_info.h, whose functions the CPU build lacks. They ask the simulator.
#pragma once

#include <cuda_runtime.h>

#include <array>

#include "paddle/phi/core/enforce.h"

namespace phi {

using gpuStream_t = cudaStream_t;
using gpuError_t = cudaError_t;
using gpuDeviceProp = cudaDeviceProp;
using gpuMemcpyKind = cudaMemcpyKind;

namespace backends {
namespace gpu {

inline int DeviceAttribute(cudaDeviceAttr attribute, int id) {
  int value = 0;
  PADDLE_ENFORCE_GPU_SUCCESS(cudaDeviceGetAttribute(&value, attribute, id));
  return value;
}

inline int GetGPUDeviceCount() { return 1; }

inline int GetCurrentDeviceId() { return 0; }

inline void SetDeviceId(int id) { PADDLE_ENFORCE_GPU_SUCCESS(cudaSetDevice(id)); }

inline int GetGPUComputeCapability(int id) {
  return 10 * DeviceAttribute(cudaDevAttrComputeCapabilityMajor, id) +
         DeviceAttribute(cudaDevAttrComputeCapabilityMinor, id);
}

inline int GetGPUMultiProcessors(int id) {
  return DeviceAttribute(cudaDevAttrMultiProcessorCount, id);
}

inline int GetGPUMaxThreadsPerMultiProcessor(int id) {
  return DeviceAttribute(cudaDevAttrMaxThreadsPerMultiProcessor, id);
}

inline int GetGPUMaxThreadsPerBlock(int id) {
  return DeviceAttribute(cudaDevAttrMaxThreadsPerBlock, id);
}

inline std::array<unsigned int, 3> GetGpuMaxGridDimSize(int id) {
  return {static_cast<unsigned int>(DeviceAttribute(cudaDevAttrMaxGridDimX, id)),
          static_cast<unsigned int>(DeviceAttribute(cudaDevAttrMaxGridDimY, id)),
          static_cast<unsigned int>(DeviceAttribute(cudaDevAttrMaxGridDimZ, id))};
}

inline const gpuDeviceProp& GetDeviceProperties(int id) {
  static gpuDeviceProp properties;
  PADDLE_ENFORCE_GPU_SUCCESS(cudaGetDeviceProperties(&properties, id));
  return properties;
}

inline void GpuMemcpyAsync(void* to, const void* from, size_t bytes, gpuMemcpyKind kind,
                           gpuStream_t stream) {
  PADDLE_ENFORCE_GPU_SUCCESS(cudaMemcpyAsync(to, from, bytes, kind, stream));
}

inline void GpuMemcpySync(void* to, const void* from, size_t bytes, gpuMemcpyKind kind) {
  PADDLE_ENFORCE_GPU_SUCCESS(cudaMemcpy(to, from, bytes, kind));
}

inline void GpuMemsetAsync(void* to, int value, size_t bytes, gpuStream_t stream) {
  PADDLE_ENFORCE_GPU_SUCCESS(cudaMemsetAsync(to, value, bytes, stream));
}

inline void GpuStreamSync(gpuStream_t stream) {
  PADDLE_ENFORCE_GPU_SUCCESS(cudaStreamSynchronize(stream));
}

inline void GpuDeviceSync() { PADDLE_ENFORCE_GPU_SUCCESS(cudaDeviceSynchronize()); }

inline gpuError_t GpuGetLastError() { return cudaGetLastError(); }

// There is one device, so nothing has to be restored.
class GPUDeviceGuard {
 public:
  explicit GPUDeviceGuard(int id) { SetDeviceId(id); }
};

}  // namespace gpu
}  // namespace backends
}  // namespace phi
