// A leaky ReLU with a learnt slope for each channel. Aligned planes are read four floats at a time.

constexpr int kThreads = 64;

__device__ inline float leak(float value, float slope) {
  return value > 0.0f ? value : slope * value;
}

__global__ void activate(const float* x, const float* alpha, float* y, int count, int channels,
                         int area, bool packed) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (packed) {
    if (i * 4 >= count) return;
    const float slope = alpha[i * 4 / area % channels];
    float4 four = reinterpret_cast<const float4*>(x)[i];
    four.x = leak(four.x, slope);
    four.y = leak(four.y, slope);
    four.z = leak(four.z, slope);
    four.w = leak(four.w, slope);
    reinterpret_cast<float4*>(y)[i] = four;
  } else if (i < count) {
    y[i] = leak(x[i], alpha[i / area % channels]);
  }
}

__global__ void plane_gradients(const float* x, const float* alpha, const float* dy, float* dx,
                                float* dalpha, int channels, int area) {
  __shared__ float sums[kThreads / 32];
  const int tid = threadIdx.x;
  const int plane = blockIdx.x;
  const int channel = plane % channels;
  float sum = 0.0f;
  for (int i = tid; i < area; i += kThreads) {
    const int at = plane * area + i;
    const bool positive = x[at] > 0.0f;
    dx[at] = positive ? dy[at] : alpha[channel] * dy[at];
    if (!positive) sum += x[at] * dy[at];
  }
  for (int offset = 16; offset > 0; offset /= 2) {
    sum += __shfl_down_sync(0xffffffffu, sum, offset);
  }
  if (tid % 32 == 0) sums[tid / 32] = sum;
  __syncthreads();
  if (tid == 0) {
    for (int warp = 1; warp < kThreads / 32; ++warp) {
      sum += sums[warp];
    }
    atomicAdd(&dalpha[channel], sum);
  }
}

void forward(const float* x, const float* alpha, float* y, int64_t batch, int64_t channels,
             int64_t area, cudaStream_t stream) {
  const int64_t count = batch * channels * area;
  if (count == 0) return;
  const uintptr_t addresses = reinterpret_cast<uintptr_t>(x) | reinterpret_cast<uintptr_t>(y);
  const bool packed = area % 4 == 0 && addresses % 16 == 0;
  const int64_t blocks = ((packed ? count / 4 : count) + kThreads - 1) / kThreads;
  activate<<<blocks, kThreads, 0, stream>>>(x, alpha, y, count, channels, area, packed);
}

void backward(const float* x, const float* alpha, const float* dy, float* dx, float* dalpha,
              int64_t batch, int64_t channels, int64_t area, cudaStream_t stream) {
  if (channels == 0) return;
  cudaMemsetAsync(dalpha, 0, channels * sizeof(float), stream);
  const int64_t planes = batch * channels;
  if (planes == 0) return;
  plane_gradients<<<planes, kThreads, 0, stream>>>(x, alpha, dy, dx, dalpha, channels, area);
}
