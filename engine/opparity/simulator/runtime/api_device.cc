// CUDA's functions for errors, the device, streams and events.
//
// Work is done before the call that queues it returns, so there is never anything to wait for.
#include <atomic>
#include <chrono>
#include <cstring>

#pragma GCC visibility push(default)
#include <cuda_runtime_api.h>
#pragma GCC visibility pop

#include "device.h"
#include "findings.h"
#include "modules.h"

namespace sim {
namespace {

constexpr size_t MEMORY_BYTES = 16ul << 30;

thread_local cudaError_t last_error = cudaSuccess;
std::atomic<cudaError_t> kernel_error{cudaSuccess};

u32 threads_per_multiprocessor() {
  int version = architecture();
  return version == 75 ? 1024 : version % 10 == 0 && version <= 100 ? 2048 : 1536;
}

u32 shared_bytes_per_multiprocessor() {
  return optional_shared_bytes() + (architecture() >= 80 ? 1024 : 0);
}

u32 blocks_per_multiprocessor() { return threads_per_multiprocessor() == 2048 ? 32 : 16; }

struct ErrorText {
  cudaError_t error;
  const char *name, *text;
};

#define SIM_ERROR(error, text) {error, #error, text}
constexpr ErrorText ERRORS[] = {
    SIM_ERROR(cudaSuccess, "no error"),
    SIM_ERROR(cudaErrorInvalidValue, "invalid argument"),
    SIM_ERROR(cudaErrorMemoryAllocation, "out of memory"),
    SIM_ERROR(cudaErrorInvalidConfiguration, "invalid configuration argument"),
    SIM_ERROR(cudaErrorInvalidPitchValue, "invalid pitch argument"),
    SIM_ERROR(cudaErrorInvalidSymbol, "invalid device symbol"),
    SIM_ERROR(cudaErrorInvalidDeviceFunction, "invalid device function"),
    SIM_ERROR(cudaErrorInvalidDevice, "invalid device ordinal"),
    SIM_ERROR(cudaErrorInvalidResourceHandle, "invalid resource handle"),
    SIM_ERROR(cudaErrorIllegalAddress, "an illegal memory access was encountered"),
    SIM_ERROR(cudaErrorAssert, "device-side assert triggered"),
    SIM_ERROR(cudaErrorIllegalInstruction, "an illegal instruction was encountered"),
    SIM_ERROR(cudaErrorMisalignedAddress, "misaligned address"),
    SIM_ERROR(cudaErrorLaunchFailure, "unspecified launch failure"),
    SIM_ERROR(cudaErrorCooperativeLaunchTooLarge, "too many blocks in cooperative launch"),
    SIM_ERROR(cudaErrorNotSupported, "operation not supported"),
    SIM_ERROR(cudaErrorUnknown, "unknown error"),
};

const ErrorText& text_of(cudaError_t error) {
  for (const ErrorText& entry : ERRORS) {
    if (entry.error == error) return entry;
  }
  return text_of(cudaErrorUnknown);
}

template <class T>
cudaError_t answer(T* destination, T value) {
  if (!destination) return set_error(cudaErrorInvalidValue);
  *destination = value;
  return cudaSuccess;
}

cudaError_t check_device(int device) {
  return device == 0 ? cudaSuccess : set_error(cudaErrorInvalidDevice);
}

using Clock = std::chrono::steady_clock;
Clock::time_point& time_of(cudaEvent_t event) {
  return *reinterpret_cast<Clock::time_point*>(event);
}

}  // namespace

u32 optional_shared_bytes() {
  int version = architecture();
  if (version < 80) return (version == 75 ? 64 : 96) << 10;
  if (version == 80 || version == 87) return 163 << 10;
  return (version >= 90 && version < 120 ? 227 : 99) << 10;
}

u32 resident_blocks(u32 threads, u64 shared_bytes) {
  if (!threads || threads > MAX_BLOCK_THREADS) return 0;
  u32 padded = (threads + WARP_SIZE - 1) / WARP_SIZE * WARP_SIZE;
  u64 blocks = std::min(blocks_per_multiprocessor(), threads_per_multiprocessor() / padded);
  return shared_bytes ? std::min(blocks, optional_shared_bytes() / shared_bytes) : blocks;
}

cudaError_t set_error(cudaError_t error) { return last_error = error; }

cudaError_t refuse(cudaError_t error, const char* check, const std::string& what) {
  report("fault", check, what);
  return set_error(error);
}

cudaError_t unsupported(const std::string& name) {
  report("unsupported", "unsupported", name);
  return set_error(cudaErrorNotSupported);
}

void set_kernel_error(cudaError_t error) { kernel_error = set_error(error); }

cudaError_t take_kernel_error() {
  cudaError_t error = kernel_error.exchange(cudaSuccess);
  return error ? set_error(error) : cudaSuccess;
}

// For api_unsupported.cc, which cannot include CUDA's own declarations.
int unsupported_function(const char* name) { return unsupported(name); }

}  // namespace sim

using namespace sim;

cudaError_t cudaGetLastError() {
  cudaError_t error = last_error;
  last_error = cudaSuccess;
  return error;
}
cudaError_t cudaPeekAtLastError() { return last_error; }
const char* cudaGetErrorName(cudaError_t error) { return text_of(error).name; }
const char* cudaGetErrorString(cudaError_t error) { return text_of(error).text; }

cudaError_t cudaRuntimeGetVersion(int* version) { return answer(version, CUDART_VERSION); }
cudaError_t cudaDriverGetVersion(int* version) { return answer(version, CUDART_VERSION); }
cudaError_t cudaGetDeviceCount(int* count) { return answer(count, 1); }
cudaError_t cudaGetDevice(int* device) { return answer(device, 0); }
cudaError_t cudaSetDevice(int device) { return check_device(device); }
cudaError_t cudaDeviceSynchronize() { return take_kernel_error(); }

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  if (free) *free = MEMORY_BYTES;
  if (total) *total = MEMORY_BYTES;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* device, int number) {
  if (cudaError_t error = check_device(number)) return error;
  *device = {};
  strcpy(device->name, "cuda-sim");
  device->major = architecture() / 10;
  device->minor = architecture() % 10;
  device->totalGlobalMem = MEMORY_BYTES;
  device->totalConstMem = 64 << 10;
  device->l2CacheSize = 4 << 20;
  device->memPitch = MAX_GRID[0];
  device->textureAlignment = 512;
  device->warpSize = WARP_SIZE;
  device->multiProcessorCount = MULTIPROCESSORS;
  device->maxThreadsPerBlock = MAX_BLOCK_THREADS;
  device->maxThreadsPerMultiProcessor = threads_per_multiprocessor();
  device->maxBlocksPerMultiProcessor = blocks_per_multiprocessor();
  device->regsPerBlock = device->regsPerMultiprocessor = 64 << 10;
  device->sharedMemPerBlock = DEFAULT_SHARED_BYTES;
  device->sharedMemPerBlockOptin = optional_shared_bytes();
  device->sharedMemPerMultiprocessor = shared_bytes_per_multiprocessor();
  device->reservedSharedMemPerBlock = shared_bytes_per_multiprocessor() - optional_shared_bytes();
  for (int i = 0; i < 3; i++) {
    device->maxThreadsDim[i] = MAX_BLOCK[i];
    device->maxGridSize[i] = MAX_GRID[i];
  }
  device->unifiedAddressing = device->managedMemory = device->canMapHostMemory = 1;
  device->cooperativeLaunch = device->concurrentKernels = device->memoryPoolsSupported = 1;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int number) {
  cudaDeviceProp device;
  if (cudaError_t error = cudaGetDeviceProperties(&device, number)) return error;
  auto give = [&](size_t amount) { return answer(value, int(amount)); };
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: return give(device.major);
    case cudaDevAttrComputeCapabilityMinor: return give(device.minor);
    case cudaDevAttrTotalConstantMemory: return give(device.totalConstMem);
    case cudaDevAttrL2CacheSize: return give(device.l2CacheSize);
    case cudaDevAttrWarpSize: return give(device.warpSize);
    case cudaDevAttrMultiProcessorCount: return give(device.multiProcessorCount);
    case cudaDevAttrMaxThreadsPerBlock: return give(device.maxThreadsPerBlock);
    case cudaDevAttrMaxThreadsPerMultiProcessor: return give(device.maxThreadsPerMultiProcessor);
    case cudaDevAttrMaxBlocksPerMultiprocessor: return give(device.maxBlocksPerMultiProcessor);
    case cudaDevAttrMaxRegistersPerBlock: return give(device.regsPerBlock);
    case cudaDevAttrMaxRegistersPerMultiprocessor: return give(device.regsPerMultiprocessor);
    case cudaDevAttrMaxSharedMemoryPerBlock: return give(device.sharedMemPerBlock);
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return give(device.sharedMemPerBlockOptin);
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor:
      return give(device.sharedMemPerMultiprocessor);
    case cudaDevAttrReservedSharedMemoryPerBlock: return give(device.reservedSharedMemPerBlock);
    case cudaDevAttrMaxBlockDimX: return give(device.maxThreadsDim[0]);
    case cudaDevAttrMaxBlockDimY: return give(device.maxThreadsDim[1]);
    case cudaDevAttrMaxBlockDimZ: return give(device.maxThreadsDim[2]);
    case cudaDevAttrMaxGridDimX: return give(device.maxGridSize[0]);
    case cudaDevAttrMaxGridDimY: return give(device.maxGridSize[1]);
    case cudaDevAttrMaxGridDimZ: return give(device.maxGridSize[2]);
    case cudaDevAttrUnifiedAddressing: return give(device.unifiedAddressing);
    case cudaDevAttrManagedMemory: return give(device.managedMemory);
    case cudaDevAttrCanMapHostMemory: return give(device.canMapHostMemory);
    case cudaDevAttrCooperativeLaunch: return give(device.cooperativeLaunch);
    case cudaDevAttrConcurrentKernels: return give(device.concurrentKernels);
    case cudaDevAttrMemoryPoolsSupported: return give(device.memoryPoolsSupported);
    default: return unsupported(format("cudaDeviceGetAttribute of attribute %d", attribute));
  }
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return answer(stream, reinterpret_cast<cudaStream_t>(new char));
}
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  return cudaStreamCreate(stream);
}
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
  return cudaStreamCreate(stream);
}
cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return take_kernel_error(); }
cudaError_t cudaStreamQuery(cudaStream_t) { return take_kernel_error(); }
cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned) { return cudaSuccess; }
cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  return answer(status, cudaStreamCaptureStatusNone);
}
cudaError_t cudaLaunchHostFunc(cudaStream_t, cudaHostFn_t function, void* data) {
  function(data);
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return answer(event, reinterpret_cast<cudaEvent_t>(new Clock::time_point));
}
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  return cudaEventCreate(event);
}
cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete reinterpret_cast<Clock::time_point*>(event);
  return cudaSuccess;
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t) {
  if (!event) return set_error(cudaErrorInvalidResourceHandle);
  time_of(event) = Clock::now();
  return cudaSuccess;
}
cudaError_t cudaEventSynchronize(cudaEvent_t) { return take_kernel_error(); }
cudaError_t cudaEventQuery(cudaEvent_t) { return take_kernel_error(); }
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  if (!start || !end) return set_error(cudaErrorInvalidResourceHandle);
  std::chrono::duration<float, std::milli> elapsed = time_of(end) - time_of(start);
  return answer(milliseconds, elapsed.count());
}
