// Filters each row with up to nine centred taps. A block stages its tile and a halo.

constexpr int kThreads = 64;

constexpr int kMaxTaps = 9;

__global__ void filter(const float* x, const float* w, float* y, int width, int taps, int tiles,
                       bool flipped) {
  __shared__ float tile[kThreads + kMaxTaps - 1];
  __shared__ float weights[kMaxTaps];
  const int tid = threadIdx.x;
  const int row = blockIdx.x / tiles;
  const int first = blockIdx.x % tiles * kThreads;
  const int before = flipped ? taps - 1 - taps / 2 : taps / 2;
  if (tid < taps) weights[tid] = w[flipped ? taps - 1 - tid : tid];
  for (int i = tid; i < kThreads + taps - 1; i += kThreads) {
    const int source = first + i - before;
    tile[i] = source >= 0 && source < width ? x[row * width + source] : 0.0f;
  }
  __syncthreads();
  if (first + tid >= width) return;
  float sum = 0.0f;
  for (int j = 0; j < taps; ++j) {
    sum += weights[j] * tile[tid + j];
  }
  y[row * width + first + tid] = sum;
}

__global__ void tap_gradients(const float* x, const float* dy, float* dw, int count, int width,
                              int taps) {
  __shared__ float partial[kThreads];
  const int tid = threadIdx.x;
  const int tap = blockIdx.x;
  const int shift = tap - taps / 2;
  float sum = 0.0f;
  for (int i = tid; i < count; i += kThreads) {
    const int source = i % width + shift;
    if (source >= 0 && source < width) sum += dy[i] * x[i + shift];
  }
  partial[tid] = sum;
  __syncthreads();
  for (int half = kThreads / 2; half > 0; half /= 2) {
    if (tid < half) partial[tid] += partial[tid + half];
    __syncthreads();
  }
  if (tid == 0) dw[tap] = partial[0];
}

void forward(const float* x, const float* w, float* y, int64_t rows, int64_t width, int64_t taps,
             cudaStream_t stream) {
  const int tiles = (width + kThreads - 1) / kThreads;
  if (rows * tiles == 0) return;
  filter<<<rows * tiles, kThreads, 0, stream>>>(x, w, y, width, taps, tiles, false);
}

void backward(const float* x, const float* w, const float* dy, float* dx, float* dw, int64_t rows,
              int64_t width, int64_t taps, cudaStream_t stream) {
  const int tiles = (width + kThreads - 1) / kThreads;
  tap_gradients<<<taps, kThreads, 0, stream>>>(x, dy, dw, rows * width, width, taps);
  if (rows * tiles == 0) return;
  filter<<<rows * tiles, kThreads, 0, stream>>>(dy, w, dx, width, taps, tiles, true);
}
