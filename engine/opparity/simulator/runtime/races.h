// Finds pairs of accesses that nothing orders, whichever of the two happened to run first.
//
// Each cell of memory remembers its last write and its last read. Barriers order a block's
// accesses, and exchanges those of the lanes that take part. A fence orders what came before it
// with any thread that afterwards makes an atomic or volatile read. The common cases are inline.
#pragma once

#include <algorithm>

#include "execution.h"

namespace sim {

// A block takes its stamps in runs of this many, and a table says which block took each run.
constexpr u32 STAMP_RUN = 16;
constexpr u64 MOST_BLOCKS = 1 << 26;
extern u32* run_owners;

// Brackets a launch. `begin_races` sets the launch's first stamp.
void begin_races(Launch& launch);
void end_races();

// Gives a region a history for the rest of the launch.
void watch(const Launch& launch, Region& region);

void begin_stamps(RunningBlock& block);
Stamp next_stamp(RunningBlock& block);
void add_fence(RunningThread& thread, bool device_wide);

// A position in memory, for a report.
struct Target {
  const char* name;
  u64 offset;
  bool global;
};

inline u32 block_of(const Launch& launch, Stamp stamp) {
  return run_owners[(stamp - launch.first_stamp) / STAMP_RUN];
}

// How far from this thread are the accesses of a record that no barrier or exchange orders?
SIM_INLINE Spread unordered(const RunningThread& thread, Record record, bool global) {
  const RunningBlock& block = *thread.owner;
  if (global) {
    if (record.stamp < block.launch->first_stamp) return ORDERED;
    if (record.spread == BLOCKS) return BLOCKS;
    if (record.stamp != thread.stamp && block_of(*block.launch, record.stamp) != block.number) {
      return BLOCKS;
    }
  }
  if (record.stamp < block.barrier_stamp) return ORDERED;
  if (record.spread == WARPS || (record.thread ^ thread.index) >= WARP_SIZE) return WARPS;
  if (record.thread == thread.index) {
    return record.spread == LANES && record.stamp == thread.stamp ? LANES : ORDERED;
  }
  const Warp& warp = *thread.warp;
  Stamp known = std::max(warp.all_synced, warp.synced[thread.lane][record.thread % WARP_SIZE]);
  return record.stamp < known ? ORDERED : LANES;
}

SIM_INLINE Record record_of(const RunningThread& thread, Access access, Spread spread = ORDERED) {
  u32 block_scope = access.flags & BLOCK_SCOPE;
  return {thread.stamp, thread.index, spread, access.kind, block_scope, 0, ORDERED, access.site};
}

// The whole check, for any kind of access. `changes` is false for a write of what is there already.
void check_read(RunningThread& thread, Cell& cell, Access access, const Target& target);
void check_write(RunningThread& thread, Cell& cell, Access access, bool changes,
                 const Target& target);

// These record a plain access and return true, unless it needs the whole check.
SIM_INLINE bool record_simple_read(RunningThread& thread, Cell& cell, Access access, bool global) {
  if (unordered(thread, cell.write, global)) return false;
  Spread spread = unordered(thread, cell.read, global);
  if (spread && (cell.read.kind >= VOLATILE || thread.owner->launch->has(FENCES))) return false;
  cell.read = record_of(thread, access, spread);
  return true;
}

SIM_INLINE bool record_simple_write(RunningThread& thread, Cell& cell, Access access, bool global) {
  if (unordered(thread, cell.write, global) || unordered(thread, cell.read, global)) return false;
  cell.write = record_of(thread, access);
  return true;
}

}  // namespace sim
