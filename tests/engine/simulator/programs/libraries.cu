// cub, thrust and curand's device API, which must give right results and draw no finding.
#include <thrust/copy.h>
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/sort.h>
#include <thrust/unique.h>

#include <algorithm>
#include <cub/cub.cuh>
#include <numeric>

#include "harness.cuh"

// Several of cub's tiles, with the last one partly filled.
constexpr int COUNT = 50'001;

static std::vector<int> scrambled(int size = COUNT) {
  return generate<int>(size, [](int i) { return scramble(i) % 10'000; });
}

// cub's algorithms first say how much storage they need.
template <class Algorithm>
void with_storage(Algorithm algorithm) {
  size_t bytes = 0;
  algorithm(nullptr, bytes);
  void* storage;
  cudaMalloc(&storage, bytes);
  EXPECT(algorithm(storage, bytes) == cudaSuccess);
  cudaFree(storage);
}

__global__ void block_algorithms(const int* x, int* sorted, int* scanned, int* sum, int count) {
  using Load = cub::BlockLoad<int, 96, 3, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
  using Scan = cub::BlockScan<int, 96>;
  using Sort = cub::BlockRadixSort<int, 96, 3>;
  using Reduce = cub::BlockReduce<int, 96, cub::BLOCK_REDUCE_RAKING>;
  __shared__ union {
    Load::TempStorage load;
    Scan::TempStorage scan;
    Sort::TempStorage sort;
    Reduce::TempStorage reduce;
  } storage;
  int items[3], sums[3];
  Load(storage.load).Load(x, items, count, 0);
  __syncthreads();
  Scan(storage.scan).InclusiveSum(items, sums);
  __syncthreads();
  Sort(storage.sort).SortDescending(items);
  __syncthreads();
  int total = Reduce(storage.reduce).Sum(1, 70);
  cub::StoreDirectBlocked(threadIdx.x, sorted, items, count);
  cub::StoreDirectBlocked(threadIdx.x, scanned, sums, count);
  if (threadIdx.x == 0) *sum = total;
}

CASE(cub_block) {
  std::vector<int> x = scrambled(250), sums(250);
  Array<int> sorted(250), scanned(250), sum(1);
  block_algorithms<<<1, 96>>>(Array<int>(x), sorted, scanned, sum, 250);
  std::partial_sum(x.begin(), x.end(), sums.begin());
  std::sort(x.rbegin(), x.rend());
  EXPECT(sorted.get() == x && scanned.get() == sums && sum.get()[0] == 70);
}

// A missing barrier in the caller is still found, although both accesses are cub's.
__global__ void reduce_twice(const int* x, int* y, bool barrier) {
  using Reduce = cub::BlockReduce<int, 128>;
  __shared__ Reduce::TempStorage storage;
  int first = Reduce(storage).Sum(x[threadIdx.x]);
  if (barrier) __syncthreads();
  int second = Reduce(storage).Sum(2 * x[threadIdx.x]);
  if (threadIdx.x == 0) *y = first + second;
}

CASE(cub_storage_reused) {
  Array<int> y(1);
  reduce_twice<<<1, 128>>>(Array<int>(counting(128)), y, !getenv("WITHOUT_BARRIER"));
  EXPECT(y.get()[0] == 3 * 8256);
}

CASE(cub_scan) {
  std::vector<int> x = scrambled();
  Array<int> y(x);
  with_storage([&](void* storage, size_t& bytes) {
    return cub::DeviceScan::InclusiveSum(storage, bytes, y.data, y.data, COUNT);
  });
  std::partial_sum(x.begin(), x.end(), x.begin());
  EXPECT(y.get() == x);
}

CASE(cub_sort_pairs) {
  std::vector<int> x = scrambled(), order = counting(COUNT);
  Array<int> keys(x), values(order), sorted_keys(COUNT), sorted_values(COUNT);
  with_storage([&](void* storage, size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(storage, bytes, keys.data, sorted_keys.data, values.data,
                                           sorted_values.data, COUNT);
  });
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return x[a - 1] < x[b - 1]; });
  EXPECT(sorted_values.get() == order);
}

struct Descending {
  __host__ __device__ bool operator()(int a, int b) const { return a > b; }
};

CASE(thrust) {
  std::vector<int> x = scrambled();
  thrust::device_vector<int> y(x.begin(), x.end());
  EXPECT(thrust::reduce(y.begin(), y.end()) == std::accumulate(x.begin(), x.end(), 0));
  thrust::sort(y.begin(), y.end(), Descending());
  std::vector<int> got(thrust::unique(y.begin(), y.end()) - y.begin());
  thrust::copy_n(y.begin(), got.size(), got.begin());
  std::sort(x.rbegin(), x.rend());
  x.erase(std::unique(x.begin(), x.end()), x.end());
  EXPECT(got == x);
}

// curand's headers are a package of their own, which a toolkit may lack.
#if __has_include(<curand_kernel.h>)
#include <curand_kernel.h>

__global__ void draw(unsigned* first, float* normal) {
  curandStatePhilox4_32_10_t philox;
  curand_init(0, threadIdx.x, 0, &philox);
  first[threadIdx.x] = curand(&philox);
  curandState state;
  curand_init(7, threadIdx.x, 3, &state);
  for (int i = 0; i < 64; i++) normal[threadIdx.x * 64 + i] = curand_normal(&state);
}

CASE(curand) {
  Array<unsigned> first(64);
  Array<float> normal(4096);
  draw<<<1, 64>>>(first, normal);
  EXPECT(first.get()[0] == 0x6627E8D5);  // Philox's published answer for a zero counter and key.
  double sum = 0, squares = 0;
  for (float x : normal.get()) sum += x, squares += x * x;
  EXPECT(std::abs(sum / 4096) < 0.06 && std::abs(squares / 4096 - 1) < 0.1);
}
#endif

int main(int count, char** arguments) { return run_cases(count, arguments); }
