// Stands in for Paddle's cuda_stream.h. The one stream is that of `Tensor::stream`.
#pragma once

#include <cuda_runtime.h>

#include "paddle/phi/backends/gpu/gpu_info.h"
#include "paddle/phi/common/place.h"

extern "C" cudaStream_t opparity_shim_stream();

namespace phi {

class CUDAStream {
 public:
  cudaStream_t raw_stream() const { return opparity_shim_stream(); }
  Place place() const { return GPUPlace(0); }
  bool Query() const { return true; }
  void Synchronize() const { backends::gpu::GpuStreamSync(raw_stream()); }
};

}  // namespace phi

namespace paddle {

inline phi::CUDAStream* GetCurrentCUDAStream(const phi::Place&) {
  static phi::CUDAStream stream;
  return &stream;
}

}  // namespace paddle
