// The mean of the rows that fall into each of up to 32 buckets. An empty bucket gives zeros.

constexpr int kThreads = 64;

__global__ void count_rows(const int64_t* index, float* counts, int rows, int buckets) {
  __shared__ int local[32];
  const int tid = threadIdx.x;
  if (tid < buckets) local[tid] = 0;
  __syncthreads();
  for (int row = blockIdx.x * kThreads + tid; row < rows; row += gridDim.x * kThreads) {
    atomicAdd(&local[index[row]], 1);
  }
  __syncthreads();
  if (tid < buckets) atomicAdd(&counts[tid], static_cast<float>(local[tid]));
}

__global__ void scatter(const float* x, const int64_t* index, const float* counts, float* y,
                        int count, int dim) {
  const int i = blockIdx.x * kThreads + threadIdx.x;
  if (i >= count) return;
  const int bucket = index[i / dim];
  atomicAdd(&y[bucket * dim + i % dim], x[i] / counts[bucket]);
}

__global__ void gather(const float* dy, const int64_t* index, const float* counts, float* dx,
                       int count, int dim) {
  const int i = blockIdx.x * kThreads + threadIdx.x;
  if (i >= count) return;
  const int bucket = index[i / dim];
  dx[i] = dy[bucket * dim + i % dim] / counts[bucket];
}

inline int64_t blocks_for(int64_t count) {
  return (count + kThreads - 1) / kThreads;
}

void count_buckets(const int64_t* index, float* counts, int64_t rows, int64_t buckets,
                   cudaStream_t stream) {
  cudaMemsetAsync(counts, 0, buckets * sizeof(float), stream);
  const int64_t blocks = std::min<int64_t>(blocks_for(rows), 8);
  count_rows<<<blocks, kThreads, 0, stream>>>(index, counts, rows, buckets);
}

void forward(const float* x, const int64_t* index, float* y, float* counts, int64_t rows,
             int64_t dim, int64_t buckets, cudaStream_t stream) {
  if (dim == 0) return;
  cudaMemsetAsync(y, 0, buckets * dim * sizeof(float), stream);
  if (rows == 0) return;
  count_buckets(index, counts, rows, buckets, stream);
  scatter<<<blocks_for(rows * dim), kThreads, 0, stream>>>(x, index, counts, y, rows * dim, dim);
}

void backward(const float* dy, const int64_t* index, float* dx, float* counts, int64_t rows,
              int64_t dim, int64_t buckets, cudaStream_t stream) {
  if (rows * dim == 0) return;
  count_buckets(index, counts, rows, buckets, stream);
  gather<<<blocks_for(rows * dim), kThreads, 0, stream>>>(dy, index, counts, dx, rows * dim, dim);
}
