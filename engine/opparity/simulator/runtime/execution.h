// The state of a running launch, which the scheduler and the memory checks share.
#pragma once

#include <setjmp.h>

#include <atomic>
#include <string>
#include <vector>

#include "context.h"
#include "kernel/abi.h"

namespace sim {

// Logical time. A block takes a new stamp whenever some of its threads synchronise. Stamps only
// grow, even from launch to launch, so old histories never need to be cleared.
using Stamp = u32;

// The narrowest group that holds two threads whose accesses nothing orders.
enum Spread : u32 { ORDERED, LANES, WARPS, BLOCKS };

// One access, which also stands for those before it that it is not ordered after.
struct Record {
  Stamp stamp;
  u32 thread : 10;
  u32 spread : 2;  // How far apart those others are.
  u32 kind : 3;
  u32 block_scope : 1;
  u32 seen : 1;  // An atomic or volatile read has returned this write's value.
  // An atomic took the place of a plain write, which threads this far away may still race with.
  u32 hidden_write : 2;
  u32 site : 13;
};

// The history of a few bytes of memory.
struct Cell {
  Record write;
  Record read;
};

// A memory fence, with the stamps before which it publishes accesses.
struct Fence {
  u64 event;
  Stamp own, warp, block;
  u16 thread;
  bool device_wide;
};

// A cp.async that has not been waited for.
struct PendingCopy {
  u8 data[16];
  u32 address;
  u32 group;
  Access access;
};

struct Warp;
struct RunningBlock;

struct RunningThread : Thread {
  RunningBlock* owner;
  Warp* warp;
  Context context;
  Stamp stamp;
  Stamp warp_stamp;  // Of its last exchange.
  // What it waits at.
  u32 site, operation, mask;
  u64 offer;
  u32 present, nonzero;
  u64 acquired;  // The event of the last atomic or volatile read that it knows of.
  u64 polled[4];
  u32 polls;
  u32 copy_group;
  std::vector<PendingCopy> copies;
};

struct Warp {
  // Sets of lanes. A live lane that is not running is in exactly one of the others.
  u32 live, ready, paused, exchanging, converging, at_barrier;
  u32 rounds_converging;
  RunningThread* lanes;
  Stamp all_synced;
  u64 offers[WARP_SIZE];
  // Lane i is ordered after the accesses of lane j that are older than synced[i][j].
  Stamp synced[WARP_SIZE][WARP_SIZE];
};

struct SharedMemory {
  u8* data;
  Cell* history;
  u32 size;
};

struct Launch {
  const Kernel* kernel;
  const char* name;
  const std::vector<std::string>* shared_names;
  Block shape;  // All but the block's own position.
  u32 threads;
  u64 blocks;
  u64 most_resident;  // How many of them a large GPU could run at once.
  bool cooperative, reverse, parallel;
  u32 global_cell_shift, shared_cell_shift;
  Stamp first_stamp;
  std::atomic<u64> next_block{0};
  std::atomic<int> error{0};                // A cudaError_t, once a fault has stopped the launch.
  std::vector<std::atomic<bool>> reported;  // By site, so that repeats are not even worded.
  // Only for kernels with fences, which run on one host thread.
  u64 events = 0;
  std::vector<std::vector<Fence>> fences;  // By block.

  bool has(Trait trait) const { return kernel->traits & trait; }
};

// One host thread.
struct Worker {
  Context scheduler;
  jmp_buf abandon;  // For kernels whose threads have no stacks of their own.
  bool progressed;
  u64 idle_polls;
  u64 atomics;
  u64 clock;
  std::vector<RunningBlock*> spare;
};

struct RunningBlock : Block {
  Launch* launch;
  Worker* worker;
  u32 number;
  Stamp first_stamp, barrier_stamp, last_stamp;
  u32 barrier_result;
  s32 absent_lane_site;  // Of the last shuffle that read a lane which took no part, or -1.
  u32 shared_count;
  SharedMemory shared[255];
  std::vector<u8> shared_data;
  std::vector<Cell> shared_history;
  std::vector<RunningThread> threads;
  std::vector<Warp> warps;
  u8* stacks = nullptr;
  u64 stack_stride = 0, stacks_size = 0;
};

inline RunningThread& running(Thread* thread) { return *static_cast<RunningThread*>(thread); }

}  // namespace sim
