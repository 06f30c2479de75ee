// Correct kernels that check their own results. Every case must pass on a GPU as in the simulator.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <mma.h>

#include "harness.cuh"

namespace cg = cooperative_groups;

// Indices, calls and variables

__global__ void write_position(int* y) {
  int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  int i = block * blockDim.x * blockDim.y * blockDim.z + thread;
  y[i] += i + 1;
}

CASE(three_dimensions) {
  Array<int> y(24 * 105);
  write_position<<<dim3(2, 3, 4), dim3(3, 5, 7)>>>(y);
  EXPECT(y.get() == counting(y.size));
}

CASE(large_grid) {
  Array<int> y(70001 * 8);
  write_position<<<70001, 8>>>(y);
  EXPECT(y.get() == counting(y.size));
}

struct Mixed {
  char small;
  double large;
  short parts[5];
  int* out;
};

__device__ __noinline__ Mixed doubled(Mixed m, int part) {
  m.parts[part] *= 2;
  m.large *= m.small;
  return m;
}

__device__ __noinline__ void add_to(int* anywhere, int amount) { *anywhere += amount; }
__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

__global__ void calls(char tag, Mixed m, int part) {
  __shared__ int shared;
  int local = tag;
  shared = 10;
  for (int* target : {&local, &shared, m.out}) add_to(target, 5);
  Mixed result = doubled(m, part);
  m.out[1] = local + shared;
  m.out[2] = result.parts[part] + m.parts[part] + int(result.large);
  m.out[3] = fibonacci(part + 10);
}

CASE(device_functions) {
  Array<int> y(4);
  calls<<<1, 1>>>(-1, {-3, 100, {1, 2, -7, 4, 5}, y}, 2);
  EXPECT(y.get() == std::vector<int>({5, 19, -321, 144}));
}

__constant__ float weights[3] = {0.5f, 1.5f};
__device__ int totals[3] = {1, 2, 3};
__device__ int* chosen = totals + 1;

__global__ void add_weight(int which) { *chosen += int(2 * weights[which]); }
__global__ void move_choice() { chosen++; }

CASE(variables) {
  float third = 50;
  cudaMemcpyToSymbol(weights, &third, sizeof third, 2 * sizeof third);
  add_weight<<<1, 1>>>(1);
  move_choice<<<1, 1>>>();
  add_weight<<<1, 1>>>(2);
  std::vector<int> got(3);
  cudaMemcpyFromSymbol(got.data(), totals, sizeof totals);
  EXPECT(got == std::vector<int>({1, 5, 103}));
}

__global__ void prints(int n) { printf("printed %d %5.2f %s %lld%%\n", n, 1.5f * n, "text", 1ll << 40); }

CASE(printing) { prints<<<1, 1>>>(3); }

CASE(streams_and_copies) {
  cudaStream_t stream;
  cudaEvent_t done;
  int *managed, rows[2][2];
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  cudaEventCreate(&done);
  cudaMallocManaged(&managed, 24);
  cudaMemsetAsync(managed, 0, 24, stream);
  write_position<<<2, 3, 0, stream>>>(managed);
  cudaMemcpy2DAsync(rows, 8, managed + 1, 12, 8, 2, cudaMemcpyDeviceToHost, stream);
  cudaEventRecord(done, stream);
  cudaEventSynchronize(done);
  EXPECT(managed[5] == 6 && rows[0][0] == 2 && rows[1][0] == 5 && rows[1][1] == 6);
  cudaFree(managed);
  cudaEventDestroy(done);
  cudaStreamDestroy(stream);
}

// Warps and blocks

constexpr int WARP_RESULTS = 14;

__global__ void warp_operations(unsigned* y) {
  unsigned lane = threadIdx.x % 32, value = threadIdx.x * 3;
  y += threadIdx.x * WARP_RESULTS;
  y[0] = __shfl_sync(~0u, value, 5, 8);
  y[1] = __shfl_up_sync(~0u, value, 3, 16);
  y[2] = __shfl_down_sync(~0u, value, 3, 16);
  y[3] = __shfl_xor_sync(~0u, value, 6);
  y[4] = __ballot_sync(~0u, lane % 4 == 1);
  y[5] = __all_sync(~0u, threadIdx.x != 40) + 2 * __any_sync(~0u, threadIdx.x == 40) +
         4 * __uni_sync(~0u, threadIdx.x > 40);
  y[6] = __match_any_sync(~0u, lane / 8);
  y[7] = __reduce_add_sync(~0u, lane);
  y[8] = __reduce_min_sync(lane < 16 ? 0xFFFF : 0xFFFF0000, int(lane) - 5);
  if (lane % 2) y[9] = __activemask();
  y[10] = __syncthreads_count(threadIdx.x % 3 == 0);
  y[11] = __syncthreads_and(threadIdx.x < 64) + 2 * __syncthreads_and(threadIdx.x < 63);
  y[12] = __syncthreads_or(threadIdx.x == 63) + 2 * __syncthreads_or(threadIdx.x == 64);
  int same;
  y[13] = __match_all_sync(~0u, threadIdx.x > 40, &same);
}

CASE(warp_operations) {
  Array<unsigned> results(64 * WARP_RESULTS);
  warp_operations<<<1, 64>>>(results);
  std::vector<unsigned> all = results.get();
  for (unsigned t = 0; t < 64; t++) {
    unsigned *y = &all[t * WARP_RESULTS], lane = t % 32;
    EXPECT(y[0] == 3 * (t / 8 * 8 + 5));
    EXPECT(y[1] == 3 * (t % 16 < 3 ? t : t - 3));
    EXPECT(y[2] == 3 * (t % 16 > 12 ? t : t + 3));
    EXPECT(y[3] == 3 * (t ^ 6));
    EXPECT(y[4] == 0x22222222);
    EXPECT(y[5] == (t < 32 ? 5 : 2));
    EXPECT(y[6] == 0xFFu << lane / 8 * 8);
    EXPECT(y[7] == 496 && int(y[8]) == (lane < 16 ? -5 : 11));
    EXPECT(y[9] == (lane % 2 ? 0xAAAAAAAA : 0));
    EXPECT(y[10] == 22 && y[11] == 1 && y[12] == 1 && y[13] == (t < 32 ? ~0u : 0));
  }
}

// Threads that return early are not waited for. Every thread writes the same value to `scale`.
__global__ void block_sum(const float* x, float* y, int count) {
  __shared__ float partial[32], scale;
  if (threadIdx.x >= count) return;
  scale = x[1];
  float sum = x[threadIdx.x] * scale;
  for (int step = 16; step; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
  __syncthreads();
  sum = partial[threadIdx.x % 32];
  if (threadIdx.x % 32 >= count / 32) sum = 0;
  for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  *y = sum;
}

CASE(block_sum) {
  Array<float> y(1);
  block_sum<<<64, 256>>>(Array<float>(counting<float>(96)), y, 96);
  EXPECT(y.get()[0] == 96 * 97);
}

struct Padded {
  float value;
  long index;
};

__global__ void arg_max(const float* x, long* y) {
  __shared__ Padded best[64];
  best[threadIdx.x].value = x[threadIdx.x];
  best[threadIdx.x].index = threadIdx.x;
  for (int step = 32; step; step /= 2) {
    __syncthreads();
    if (threadIdx.x < step && best[threadIdx.x + step].value > best[threadIdx.x].value) {
      best[threadIdx.x] = best[threadIdx.x + step];
    }
  }
  if (threadIdx.x == 0) *y = best[0].index;
}

CASE(padded_struct) {
  Array<long> y(1);
  arg_max<<<1, 64>>>(Array<float>(generate<float>(64, [](int i) { return -abs(i - 41); })), y);
  EXPECT(y.get()[0] == 41);
}

__global__ void groups(int* y) {
  auto tile = cg::tiled_partition<8>(cg::this_thread_block());
  int rank = threadIdx.x;
  y[rank] = cg::reduce(tile, rank, cg::plus<int>());
  y[64 + rank] = cg::inclusive_scan(tile, 1);
  if (rank % 4 == 0) y[128 + rank] = cg::reduce(cg::coalesced_threads(), 1, cg::plus<int>());
  cg::this_thread_block().sync();
  auto wide = cg::tiled_partition<64>(cg::this_thread_block());
  y[192 + rank] = cg::reduce(wide, rank, cg::greater<int>());
}

CASE(cooperative_groups) {
  Array<int> results(256);
  groups<<<1, 64>>>(results);
  std::vector<int> y = results.get();
  for (int t = 0; t < 64; t++) {
    EXPECT(y[t] == t / 8 * 64 + 28 && y[64 + t] == t % 8 + 1);
    EXPECT(y[128 + t] == (t % 4 ? 0 : 8) && y[192 + t] == 63);
  }
}

// Atomics

struct Totals {
  int sum, least, most, bits, lock, guarded;
  unsigned wrapped, down;
  unsigned long long wide;
  float single, largest;
  double twice;
  __half2 halves;
  __nv_bfloat16 brain;
};

__global__ void atomics(Totals* totals) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  atomicSub(&totals->sum, i);
  atomicMin(&totals->least, 5 - i);
  atomicMax(&totals->most, i);
  atomicXor(&totals->bits, 1 << i % 31);
  atomicInc(&totals->wrapped, 9);
  atomicDec(&totals->down, 9);
  atomicAdd(&totals->wide, 1ull << 33);
  atomicAdd(&totals->single, 0.5f);
  atomicAdd(&totals->twice, 0.25);
  atomicAdd(&totals->halves, __floats2half2_rn(1, -2));
  atomicAdd(&totals->brain, __float2bfloat16(1));

  int *bits = reinterpret_cast<int*>(&totals->largest), old = *bits, assumed;
  do {
    assumed = old;
    old = atomicCAS(bits, assumed, __float_as_int(fmaxf(i, __int_as_float(assumed))));
  } while (old != assumed);

  while (atomicCAS(&totals->lock, 0, 1)) {}
  __threadfence();
  totals->guarded += 2;
  __threadfence();
  atomicExch(&totals->lock, 0);
}

CASE(atomics) {
  Array<Totals> totals(1);
  atomics<<<2, 48>>>(totals);
  Totals t = totals.get()[0];
  EXPECT(t.sum == -4560 && t.least == -90 && t.most == 95 && t.bits == 0x7FFFFFF8);
  EXPECT(t.wrapped == 6 && t.down == 4 && t.wide == 96ull << 33 && t.guarded == 192);
  EXPECT(t.single == 48 && t.twice == 24 && t.largest == 95 && float(t.brain) == 96);
  EXPECT(float(t.halves.x) == 96 && float(t.halves.y) == -192);
}

// Numbers

// Each function, with the error in ulps that CUDA's programming guide allows it in float32.
#define FUNCTIONS(X)                                                                          \
  X(exp, 2) X(log, 1) X(log1p, 1) X(expm1, 1) X(sin, 2) X(cos, 2) X(tanh, 2) X(erf, 2) X(atan, 2) \
  X(cbrt, 1) X(sqrt, 0)

template <class T>
__global__ void math(const T* x, T* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, count = gridDim.x * blockDim.x;
#define COMPUTE(name, ulps) y[i] = name(x[i]), y += count;
  FUNCTIONS(COMPUTE)
  y[i] = pow(x[i], T(1.7));
  y[i + count] = fmod(x[i] * 1000, T(0.37));
}

template <class T>
void check_math() {
  auto x = generate<T>(1024, [](int i) { return std::exp((i - 700) / 80.0); });
  Array<T> results(13 * x.size());
  math<T><<<4, 256>>>(Array<T>(x), results);
  std::vector<T> all = results.get();
  // The simulator's approximate instructions use their whole bound, and the guide's figures are
  // for a GPU's. So this allows 2 ulps more.
  auto close = [](T got, long double exact, int ulps) {
    T size = std::abs(T(exact));
    return std::abs(got - exact) <= (ulps + 2.5) * (std::nextafter(size, T(INFINITY)) - size);
  };
  for (size_t i = 0; i < x.size(); i++) {
    const T* y = all.data();
#define CHECK(name, ulps) EXPECT(close(y[i], name##l(x[i]), ulps)); y += x.size();
    FUNCTIONS(CHECK)
    EXPECT(close(y[i], powl(x[i], T(1.7)), 4));
    EXPECT(y[i + x.size()] == std::fmod(T(x[i] * 1000), T(0.37)));
  }
}

CASE(math_float32) { check_math<float>(); }
CASE(math_float64) { check_math<double>(); }

// CUDA's headers convert in software on the host, and with instructions on the device.
__host__ __device__ void narrow(float x, float* y) {
  y[0] = __half2float(__float2half_rn(x));
  y[1] = __half2float(__float2half_rz(x));
  y[2] = __half2float(__float2half_ru(x));
  y[3] = __bfloat162float(__float2bfloat16_rn(x));
  y[4] = __bfloat162float(__float2bfloat16_rz(x));
  y[5] = float(__nv_fp8_e4m3(x));
  y[6] = float(__nv_fp8_e5m2(x));
  y[7] = __half2float(__hadd(__hmul_rn(__float2half(x), __float2half(0.3f)), __float2half(1)));
}

__global__ void narrow_all(const float* x, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  narrow(x[i], y + 8 * i);
}

CASE(narrow_formats) {
  auto x = generate<float>(4096, [](int i) { return std::ldexp(i % 128 - 63.5 * (i % 3), i / 100 - 28); });
  Array<float> y(8 * x.size());
  narrow_all<<<16, 256>>>(Array<float>(x), y);
  std::vector<float> expected(y.size);
  for (size_t i = 0; i < x.size(); i++) narrow(x[i], &expected[8 * i]);
  EXPECT(y.get() == expected);
}

// Tensor cores. The elements are small integers, so every sum is exact.

static int a_at(int m, int k) { return scramble(m * 64 + k) % 7 - 3; }
static int b_at(int k, int n) { return scramble(k * 64 + n + 5000) % 7 - 3; }

template <class T>
void expect_product(const std::vector<T>& d, int rows, int columns, int depth, int added) {
  for (int i = 0; i < rows * columns; i++) {
    int sum = added * (i + 1);
    for (int k = 0; k < depth; k++) sum += a_at(i / columns, k) * b_at(k, i % columns);
    EXPECT(float(d[i]) == sum);
  }
}

template <int M, int N, int K, class Element, class In, class Out>
__global__ void wmma_product(const In* a, const In* b, Out* d) {
  using namespace nvcuda::wmma;
  fragment<matrix_a, M, N, K, Element, row_major> left;
  fragment<matrix_b, M, N, K, Element, col_major> right;
  fragment<accumulator, M, N, K, Out> sums;
  load_matrix_sync(left, a, K);
  load_matrix_sync(right, b, K);
  load_matrix_sync(sums, d, N, mem_row_major);
  mma_sync(sums, left, right, sums);
  store_matrix_sync(d, sums, N, mem_row_major);
}

template <int M, int N, int K, class In, class Out, class Element = In>
void check_wmma() {
  Array<In> a(generate<In>(M * K, [](int i) { return float(a_at(i / K, i % K)); }));
  Array<In> b(generate<In>(N * K, [](int i) { return float(b_at(i % K, i / K)); }));
  Array<Out> d(counting<Out>(M * N));
  wmma_product<M, N, K, Element, In, Out><<<1, 32>>>(a, b, d);
  expect_product(d.get(), M, N, K, 1);
}

CASE(wmma) {
  check_wmma<16, 16, 16, __half, float>();
  check_wmma<32, 8, 16, __half, __half>();
  check_wmma<8, 32, 16, __nv_bfloat16, float>();
  check_wmma<16, 16, 16, signed char, int>();
  check_wmma<16, 16, 8, float, float, nvcuda::wmma::precision::tf32>();
  check_wmma<8, 8, 4, double, double>();
}

__global__ void mma_product(const __half* a, const __half* b, float* d) {
  __shared__ alignas(16) __half left[16][16], right[16][8];
  int lane = threadIdx.x;
  for (int i = lane; i < 256; i += 32) left[i / 16][i % 16] = a[i];
  for (int i = lane; i < 128; i += 32) right[i / 8][i % 8] = b[i];
  __syncwarp();
  unsigned x[4], y[2];
  float sums[4] = {};
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
               : "r"(unsigned(__cvta_generic_to_shared(&left[lane % 16][lane / 16 * 8]))));
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
               : "=r"(y[0]), "=r"(y[1])
               : "r"(unsigned(__cvta_generic_to_shared(right[lane % 16]))));
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
  for (int i = 0; i < 4; i++) d[(lane / 4 + i / 2 * 8) * 8 + lane % 4 * 2 + i % 2] = sums[i];
}

CASE(mma) {
  Array<__half> a(generate<__half>(256, [](int i) { return a_at(i / 16, i % 16); }));
  Array<__half> b(generate<__half>(128, [](int i) { return b_at(i / 8, i % 8); }));
  Array<float> d(128);
  mma_product<<<1, 32>>>(a, b, d);
  expect_product(d.get(), 16, 8, 16, 0);
}

int main(int count, char** arguments) { return run_cases(count, arguments); }
