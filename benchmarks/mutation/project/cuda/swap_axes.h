// Transposes each matrix of a batch through a shared tile. A block takes every gridDim.x-th tile.

constexpr int kTile = 16;

constexpr int kRows = 4;

__global__ void transpose(const float* x, float* y, int batch, int height, int width) {
  __shared__ float tile[kTile][kTile + 1];
  const int tx = threadIdx.x;
  const int ty = threadIdx.y;
  const int across = (width + kTile - 1) / kTile;
  const int down = (height + kTile - 1) / kTile;
  for (int job = blockIdx.x; job < batch * down * across; job += gridDim.x) {
    const int start = job / (down * across) * height * width;
    const int top = job / across % down * kTile;
    const int left = job % across * kTile;
    for (int r = ty; r < kTile; r += kRows) {
      if (top + r < height && left + tx < width) {
        tile[r][tx] = x[start + (top + r) * width + left + tx];
      }
    }
    __syncthreads();
    for (int r = ty; r < kTile; r += kRows) {
      if (left + r < width && top + tx < height) {
        y[start + (left + r) * height + top + tx] = tile[tx][r];
      }
    }
    __syncthreads();
  }
}

void forward(const float* x, float* y, int64_t batch, int64_t height, int64_t width,
             cudaStream_t stream) {
  transpose<<<16, dim3(kTile, kRows), 0, stream>>>(x, y, batch, height, width);
}

void backward(const float* dy, float* dx, int64_t batch, int64_t height, int64_t width,
              cudaStream_t stream) {
  transpose<<<16, dim3(kTile, kRows), 0, stream>>>(dy, dx, batch, width, height);
}
