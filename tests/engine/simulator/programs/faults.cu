// Faulty kernels, each with a correct twin. `faults NAME` runs one, and `faults NAME_fixed` its twin.
//
// A comment that ends a line with `fault: NAME` marks where the finding must point.
#include <cooperative_groups.h>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>

#include <cassert>

#include "harness.cuh"

#define TWINS(name)                      \
  static void twin_##name(bool fixed);   \
  CASE(name) { twin_##name(false); }     \
  CASE(name##_fixed) { twin_##name(true); } \
  static void twin_##name(bool fixed)

// Bounds and pointers

__global__ void shift(const int* x, int* y, long from, long to) {
  int value = x[threadIdx.x + from];  // fault: read_past_end read_before_start read_far_away host_pointer null_pointer freed_pointer
  y[threadIdx.x + to] = value;        // fault: write_past_end
}

static void run_shift(const int* x, long from, long to) { shift<<<1, 8>>>(x, Array<int>(8), from, to); }

TWINS(read_past_end) { run_shift(Array<int>(8), !fixed, 0); }
TWINS(read_before_start) { run_shift(Array<int>(8), -!fixed, 0); }
TWINS(read_far_away) { run_shift(Array<int>(8), fixed ? 0 : 1l << 33, 0); }
TWINS(write_past_end) { run_shift(Array<int>(8), 0, !fixed); }
TWINS(null_pointer) { run_shift(fixed ? Array<int>(8).data : nullptr, 0, 0); }

TWINS(host_pointer) {
  int *pinned, plain[8] = {};
  cudaMallocHost(&pinned, sizeof plain);
  run_shift(fixed ? pinned : plain, 0, 0);
}

TWINS(freed_pointer) {
  int* x;
  cudaMalloc(&x, 32);
  if (!fixed) cudaFree(x);
  run_shift(x, 0, 0);
}

TWINS(device_pointer_on_host) {
  Array<int> x(8);
  EXPECT((fixed ? x.get()[3] : *(volatile int*)(x.data + 3)) == 0);
}

__global__ void load_four(const float* x, float* y) {
  float4 four = *reinterpret_cast<const float4*>(x);  // fault: misaligned vector_past_end
  *y = four.x + four.y + four.z + four.w;
}

TWINS(misaligned) { load_four<<<1, 1>>>(Array<float>(8) + (fixed ? 4 : 1), Array<float>(1)); }
TWINS(vector_past_end) { load_four<<<1, 1>>>(Array<float>(fixed ? 8 : 7) + 4, Array<float>(1)); }

__global__ void two_tiles(int* y, int at, int dynamic_at) {
  __shared__ int first[32], second[32];
  extern __shared__ int dynamic[];
  second[threadIdx.x] = 2;
  first[threadIdx.x + at] = 1;            // fault: shared_past_end
  dynamic[threadIdx.x + dynamic_at] = 3;  // fault: dynamic_shared_too_small
  __syncthreads();
  y[threadIdx.x] = first[31 - threadIdx.x] + second[31 - threadIdx.x] + dynamic[31 - threadIdx.x];
}

TWINS(shared_past_end) { two_tiles<<<1, 32, 128>>>(Array<int>(32), !fixed, 0); }
TWINS(dynamic_shared_too_small) { two_tiles<<<1, 32, fixed ? 128 : 32>>>(Array<int>(32), 0, 0); }

__global__ void two_locals(const int* x, int* y, int count, int at) {
  int first[8], second[8];
  for (int i = 0; i < count; i++) first[i] = second[7 - i] = x[i];
  *y = second[x[0]];
  *y += first[at];  // fault: local_past_end
}

TWINS(local_past_end) { two_locals<<<1, 1>>>(Array<int>(8), Array<int>(1), 8, 8 - fixed); }

__constant__ int table[4] = {1, 2, 3, 4};
__global__ void look_up(int* y, int at) {
  *y = table[at];  // fault: constant_past_end
}

TWINS(constant_past_end) { look_up<<<1, 1>>>(Array<int>(1), 4 - fixed); }

TWINS(copy_past_end) {
  int host[9];
  cudaMemcpy(host, Array<int>(8), fixed ? 32 : 36, cudaMemcpyDeviceToHost);
}
TWINS(fill_past_end) { cudaMemsetAsync(Array<int>(8) + 1, 0, fixed ? 28 : 32); }

TWINS(copy_in_wrong_direction) {
  int host[8];
  cudaMemcpy(host, Array<int>(8), 32, fixed ? cudaMemcpyDeviceToHost : cudaMemcpyHostToDevice);
}

TWINS(freed_twice) {
  Array<int> x(8);
  if (!fixed) cudaFree(x);
}

// Shared memory

__global__ void sum_partials(const float* x, float* y, int used) {
  __shared__ float partial[32];
  if (threadIdx.x < 8) partial[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  y[threadIdx.x] = threadIdx.x < used ? partial[threadIdx.x] : 0;  // fault: unwritten_shared
}

TWINS(unwritten_shared) { sum_partials<<<1, 32>>>(Array<float>(8), Array<float>(32), 9 - fixed); }

// nvcc loads all four partials, and the slot once before the loop, whatever the conditions say.
__global__ void speculated(const float* x, float* y, int used, int reader) {
  __shared__ __align__(16) float partial[4], slot;
  if (threadIdx.x < 2) partial[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  float sum = 0, copies[4] = {partial[0], partial[1], partial[2], partial[3]};  // fault: unwritten_and_selected
  for (int i = 0; i < 4; i++) {
    if (i < used) sum += copies[i];
  }
  if (threadIdx.x == 0) slot = x[0];
  __syncwarp();
#pragma unroll 1
  for (int i = 0; i < used; i++) {
    sum += x[i];
    if (threadIdx.x == reader + i) sum += slot;
  }
  y[threadIdx.x] = sum;
}

TWINS(unwritten_and_selected) { speculated<<<1, 64>>>(Array<float>(4), Array<float>(64), 3 - fixed, 0); }
TWINS(race_and_selected) { speculated<<<1, 64>>>(Array<float>(4), Array<float>(64), 2, 31 - fixed); }

__global__ void sum_from_nothing(const float* x, float* y, int count, bool zero) {
  float sum;
  asm("" : "=f"(sum));  // Keeps the compiler from choosing a value.
  if (zero) sum = 0;
  for (int i = 0; i < count; i++) sum += x[i];
  *y = sum;
}

TWINS(uninitialized_variable) {
  Array<float> y(1);
  sum_from_nothing<<<1, 1>>>(Array<float>(4), y, 4, fixed);
  EXPECT(y.get()[0] == 0);
}

__global__ void count_threads(int* y, bool zero, bool barrier_before, bool barrier_after) {
  __shared__ int count;
  if (zero && threadIdx.x == 0) count = 0;  // fault: shared_zeroed_late
  if (barrier_before) __syncthreads();
  atomicAdd(&count, 1);  // fault: unzeroed_counter shared_zeroed_late counter_read_early
  if (barrier_after) __syncthreads();
  if (threadIdx.x == 63) *y = count;  // fault: counter_read_early
}

TWINS(unzeroed_counter) { count_threads<<<1, 64>>>(Array<int>(1), fixed, true, true); }
TWINS(shared_zeroed_late) { count_threads<<<1, 64>>>(Array<int>(1), true, fixed, true); }
TWINS(counter_read_early) { count_threads<<<1, 64>>>(Array<int>(1), true, true, fixed); }

// Each thread reads what an earlier one wrote, so running them in turn gives the right values.
__global__ void from_neighbour(const int* x, int* y, int distance, int sync) {
  __shared__ int tile[64];
  tile[threadIdx.x] = 0;
  __syncthreads();
  tile[threadIdx.x] = x[threadIdx.x];  // fault: missing_barrier missing_syncwarp syncwarp_for_block syncwarp_of_half
  if (sync == 1) __syncwarp(threadIdx.x & 16 ? 0xFFFF0000 : 0xFFFF);
  if (sync == 2) __syncwarp();
  if (sync == 3) __syncthreads();
  y[threadIdx.x] = tile[threadIdx.x & ~distance];  // fault: missing_barrier missing_syncwarp syncwarp_for_block syncwarp_of_half
}

static void run_neighbour(int distance, int sync) {
  from_neighbour<<<1, 64>>>(Array<int>(counting(64)), Array<int>(64), distance, sync);
}

TWINS(missing_barrier) { run_neighbour(32, fixed ? 3 : 0); }
TWINS(missing_syncwarp) { run_neighbour(1, fixed ? 2 : 0); }
TWINS(syncwarp_for_block) { run_neighbour(32, fixed ? 3 : 2); }
TWINS(syncwarp_of_half) { run_neighbour(fixed ? 8 : 16, 1); }

// The thread that overwrites the value is also the last to have read it.
__global__ void reuse_slot(const int* x, int* y, bool barrier) {
  __shared__ int slot;
  int sum = 0;
  for (int round = 0; round < x[1]; round++) {
    if (threadIdx.x == 63) slot = x[round];  // fault: overwritten_while_read
    __syncthreads();
    sum += slot;  // fault: overwritten_while_read
    if (barrier) __syncthreads();
  }
  y[threadIdx.x] = sum;
}

TWINS(overwritten_while_read) { reuse_slot<<<1, 64>>>(Array<int>(counting(2)), Array<int>(64), fixed); }

__global__ void warp_sum(const int* x, int* y, bool sync) {
  __shared__ volatile int tile[64];
  tile[threadIdx.x] = x[threadIdx.x];
  tile[threadIdx.x + 32] = 0;
  __syncwarp();
  for (int step = 16; step; step /= 2) {
    int sum = tile[threadIdx.x] + tile[threadIdx.x + step];  // fault: volatile_lockstep
    if (sync) __syncwarp();
    tile[threadIdx.x] = sum;  // fault: volatile_lockstep
    if (sync) __syncwarp();
  }
  if (threadIdx.x == 0) *y = tile[0];
}

TWINS(volatile_lockstep) {
  Array<int> y(1);
  warp_sum<<<1, 32>>>(Array<int>(counting(32)), y, fixed);
  EXPECT(y.get()[0] == 528);
}

__global__ void volatile_swap(int* y, bool barrier) {
  __shared__ volatile int tile[64];
  tile[threadIdx.x] = threadIdx.x;
  if (barrier) __syncthreads();
  y[threadIdx.x] = tile[threadIdx.x ^ 32];  // fault: volatile_for_barrier
}

TWINS(volatile_for_barrier) { volatile_swap<<<1, 64>>>(Array<int>(64), fixed); }

__global__ void staged_copy(const int* x, int* y, bool wait_first) {
  __shared__ int tile[64];
  __pipeline_memcpy_async(tile + threadIdx.x, x + threadIdx.x, 4);  // fault: copy_not_awaited
  __pipeline_commit();
  if (wait_first) __pipeline_wait_prior(0);
  __syncthreads();
  __pipeline_wait_prior(0);
  y[threadIdx.x] = tile[63 - threadIdx.x];  // fault: copy_not_awaited
}

TWINS(copy_not_awaited) {
  Array<int> y(64);
  staged_copy<<<1, 64>>>(Array<int>(counting(64)), y, fixed);
  EXPECT(y.get()[0] == 64);
}

// Global memory

__global__ void accumulate(const float* x, float* sum, int how) {
  float value = x[blockIdx.x * blockDim.x + threadIdx.x];
  if (how == 0) *sum += value;                // fault: plain_sum plain_sum_of_blocks
  if (how == 1) atomicAdd_block(sum, value);  // fault: block_atomic_across_blocks
  if (how == 2) atomicAdd(sum, value);
}

static void run_accumulate(int blocks, int threads, int how) {
  Array<float> sum(1);
  accumulate<<<blocks, threads>>>(Array<float>(counting<float>(64)), sum, how);
  EXPECT(sum.get()[0] == 2080);
}

TWINS(plain_sum) { run_accumulate(1, 64, fixed ? 1 : 0); }
TWINS(plain_sum_of_blocks) { run_accumulate(64, 1, fixed ? 2 : 0); }
TWINS(block_atomic_across_blocks) { run_accumulate(64, 1, fixed ? 2 : 1); }

__global__ void zero_and_add(int* sum, int* places) {
  if (blockIdx.x + threadIdx.x == 0) *sum = 0;  // fault: zeroed_in_same_launch zeroed_again
  __syncthreads();
  places[blockIdx.x * blockDim.x + threadIdx.x] = atomicAdd(sum, 1);  // fault: zeroed_in_same_launch zeroed_again
}

TWINS(zeroed_in_same_launch) {
  zero_and_add<<<fixed ? 1 : 2, 64>>>(Array<int>(counting(1)), Array<int>(128));
}
TWINS(zeroed_again) { zero_and_add<<<fixed ? 1 : 2, 64>>>(Array<int>(1), Array<int>(128)); }

// Only the first write of the launch races, and with a read that came before any write.
__global__ void rotate(const int* x, int* y) {
  int value = x[(blockIdx.x + 1) % 2];  // fault: in_place
  if (blockIdx.x == 1) y[1] = value;    // fault: in_place
  if (blockIdx.x == 0) y[2] = value;
}

TWINS(in_place) {
  Array<int> x(counting(3)), y(3);
  rotate<<<2, 1>>>(x, fixed ? y : x);
}

__global__ void rotate_through_table(const int* x, int** table) {
  int value = x[(blockIdx.x + 1) % 2];  // fault: in_place_through_table
  table[0][2 - blockIdx.x] = value;     // fault: in_place_through_table
}

TWINS(in_place_through_table) {
  Array<int> x(counting(3)), y(3);
  rotate_through_table<<<2, 1>>>(x, Array<int*>(std::vector<int*>{fixed ? y : x}));
}

// Large enough for several host threads. Neighbours share a word, which is no race.
__global__ void scatter_halves(__half* y, int last, bool same_value) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  y[min(i, last)] = __int2half_rn(same_value ? 7 : i % 1024 + 1);  // fault: overlapping_writes different_values
}

TWINS(overlapping_writes) {
  scatter_halves<<<256, 256>>>(Array<__half>(65536), fixed ? 65535 : 65534, false);
}
TWINS(different_values) { scatter_halves<<<256, 256>>>(Array<__half>(65536), 0, fixed); }

__global__ void last_block_sums(int* partial, unsigned* count, int* sum, bool fence) {
  __shared__ bool last;
  if (threadIdx.x == 0) {
    partial[blockIdx.x] = blockIdx.x + 1;
    if (fence) __threadfence();
    last = atomicAdd(count, 1) == gridDim.x - 1;
  }
  __syncthreads();
  if (!last) return;
  atomicAdd(sum, partial[threadIdx.x]);  // fault: missing_fence
  if (threadIdx.x == 1) *count = 0;
}

TWINS(missing_fence) {
  Array<int> sum(1);
  last_block_sums<<<40, 40>>>(Array<int>(40), Array<unsigned>(1), sum, fixed);
  EXPECT(sum.get()[0] == 820);
}

__global__ void pass_around(int* x, bool second_sync) {
  auto grid = cooperative_groups::this_grid();
  for (int round = 0; round < 3; round++) {
    int value = x[(grid.thread_rank() + 32) % grid.size()];  // fault: missing_grid_sync
    grid.sync();
    x[grid.thread_rank()] = value;  // fault: missing_grid_sync
    if (second_sync) grid.sync();
  }
}

TWINS(missing_grid_sync) {
  Array<int> x(counting(160));
  void* arguments[] = {&x.data, &fixed};
  cudaLaunchCooperativeKernel((void*)pass_around, 5, 32, arguments);
  EXPECT(x.get()[0] == 97);
}

// Barriers

__global__ void two_barriers(int* y, int split) {
  if (threadIdx.x < split) {
    y[threadIdx.x] = 1;
    __syncthreads();  // fault: divergent_barrier
  }
  y[threadIdx.x] += 2;
  __syncthreads();  // fault: divergent_barrier
  y[threadIdx.x] += 3;
}

TWINS(divergent_barrier) { two_barriers<<<1, 64>>>(Array<int>(64), fixed ? 64 : 32); }

__global__ void half_shuffles(int* y, unsigned mask) {
  int value = threadIdx.x;
  if (threadIdx.x < 16) value = __shfl_xor_sync(mask, value, 1);  // fault: mask_too_wide mask_too_narrow
  __syncthreads();
  y[threadIdx.x] = value;
}

TWINS(mask_too_wide) { half_shuffles<<<1, 32>>>(Array<int>(32), fixed ? 0xFFFF : ~0u); }
TWINS(mask_too_narrow) { half_shuffles<<<1, 32>>>(Array<int>(32), fixed ? 0xFFFF : 0xFF); }

__global__ void sum_half_warp(const float* x, float* y, bool guarded) {
  float sum = x[threadIdx.x];
  for (int step = 16; step; step /= 2) {
    float other = __shfl_down_sync(~0u, sum, step);
    if (!guarded || threadIdx.x + step < blockDim.x) sum += other;
  }
  if (threadIdx.x == 0) *y = sum;
}

TWINS(absent_lane) {
  Array<float> y(1);
  sum_half_warp<<<1, 16>>>(Array<float>(counting<float>(16)), y, fixed);
  EXPECT(y.get()[0] == 136);
}

__global__ void await_flag(volatile int* flag, int setter) {
  if (blockIdx.x == setter) *flag = 1;
  while (*flag == 0) {}  // fault: endless_spin
}

TWINS(endless_spin) { await_flag<<<200, 1>>>(Array<int>(1), fixed ? 199 : 200); }

__global__ void asserts(int value) {
  assert(value > 0);  // fault: failed_assertion
}

TWINS(failed_assertion) { asserts<<<1, 1>>>(fixed); }

// Launches

__global__ void __launch_bounds__(512) count_blocks(char* seen) {
  if (threadIdx.x == 0) seen[blockIdx.y] = 1;
}

TWINS(too_many_threads) { count_blocks<<<1, dim3(1, 32, fixed ? 16 : 33)>>>(Array<char>(1)); }
TWINS(beyond_launch_bounds) { count_blocks<<<1, fixed ? 512 : 513>>>(Array<char>(1)); }
TWINS(empty_grid) { count_blocks<<<fixed, 32>>>(Array<char>(1)); }

TWINS(too_many_blocks_in_y) {
  Array<char> seen(65536);
  count_blocks<<<dim3(1, fixed ? 65535 : 65536), 32>>>(seen);
  EXPECT(seen.get()[65534]);
}

TWINS(too_much_shared_memory) {
  if (fixed) cudaFuncSetAttribute(count_blocks, cudaFuncAttributeMaxDynamicSharedMemorySize, 50000);
  count_blocks<<<1, 32, 50000>>>(Array<char>(1));
}

// What is not supported

__global__ void counts_event() { asm volatile("pmevent 1;"); }

CASE(unknown_instruction) { counts_event<<<1, 1>>>(); }

CASE(unknown_function) {
  cudaGraph_t graph;
  cudaGraphCreate(&graph, 0);
}

int main(int count, char** arguments) { return run_cases(count, arguments); }
