// The running sum of each row. A block scans one chunk at a time, with shuffles inside each warp.

constexpr int kThreads = 128;

__device__ inline float warp_scan(float value, int lane) {
  for (int offset = 1; offset < 32; offset *= 2) {
    const float earlier = __shfl_up_sync(0xffffffffu, value, offset);
    if (lane >= offset) value += earlier;
  }
  return value;
}

__global__ void scan_rows(const float* x, float* y, int width, bool reverse) {
  __shared__ float totals[kThreads / 32];
  const int tid = threadIdx.x;
  const int lane = tid % 32;
  const int warp = tid / 32;
  const int start = blockIdx.x * width;
  float carry = 0.0f;
  for (int first = 0; first < width; first += kThreads) {
    const int i = first + tid;
    const int at = start + (reverse ? width - 1 - i : i);
    const float scanned = warp_scan(i < width ? x[at] : 0.0f, lane);
    if (lane == 31) totals[warp] = scanned;
    __syncthreads();
    float before = carry;
    for (int w = 0; w < kThreads / 32; ++w) {
      if (w < warp) before += totals[w];
      carry += totals[w];
    }
    if (i < width) y[at] = before + scanned;
    __syncthreads();
  }
}

void forward(const float* x, float* y, int64_t rows, int64_t width, cudaStream_t stream) {
  if (rows == 0) return;
  scan_rows<<<rows, kThreads, 0, stream>>>(x, y, width, false);
}

void backward(const float* dy, float* dx, int64_t rows, int64_t width, cudaStream_t stream) {
  if (rows == 0) return;
  scan_rows<<<rows, kThreads, 0, stream>>>(dy, dx, width, true);
}
