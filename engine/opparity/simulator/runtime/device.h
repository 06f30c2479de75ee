// The limits of the simulated device, and the state that CUDA's functions share.
#pragma once

#include <cuda_runtime_api.h>

#include <string>

#include "kernel/abi.h"

namespace sim {

constexpr u32 MAX_BLOCK_THREADS = 1024;
constexpr u32 MAX_BLOCK[3] = {1024, 1024, 64};
constexpr u32 MAX_GRID[3] = {2147483647, 65535, 65535};
constexpr u32 DEFAULT_SHARED_BYTES = 48 << 10;
// Few, so that grids sized by this number stay cheap and their loops go round more than once.
constexpr u32 MULTIPROCESSORS = 4;
// A grid of a fixed size is refused only if a large GPU could not hold it either.
constexpr u32 LARGE_GPU_MULTIPROCESSORS = 132;

// The most shared memory that a kernel can ask for.
u32 optional_shared_bytes();
// How many blocks fit on a multiprocessor, if registers are no limit.
u32 resident_blocks(u32 threads, u64 shared_bytes);

// These keep the error for cudaGetLastError, and return it.
cudaError_t set_error(cudaError_t error);
cudaError_t refuse(cudaError_t error, const char* check, const std::string& what);
cudaError_t unsupported(const std::string& name);

// A fault inside a kernel is also returned by the next call that waits for the device.
void set_kernel_error(cudaError_t error);
cudaError_t take_kernel_error();

}  // namespace sim
