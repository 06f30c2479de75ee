// The rules of the race check, and the memory that it keeps its histories in.
#include "races.h"

#include <sys/mman.h>

#include <cstdlib>
#include <mutex>

#include "allocations.h"
#include "findings.h"
#include "scheduler.h"

namespace sim {

u32* run_owners;

namespace {

constexpr u64 STAMP_LIMIT = 1ul << 32;
// Stamps start again between launches once they pass this, so that a launch has the rest.
#ifndef SIM_STAMP_RESTART
#define SIM_STAMP_RESTART (1ul << 30)
#endif
constexpr u64 KEPT_HISTORY_BYTES = 256 << 20;

std::atomic<u64> next_run{STAMP_RUN};

// Kept from launch to launch, since fresh pages cost more than the check itself.
struct History {
  Cell* cells;
  u64 bytes;
  Region* user;
};

std::vector<History>& histories() {
  static auto& all = *new std::vector<History>;
  return all;
}

void drop_histories_beyond(u64 budget) {
  size_t kept = 0;
  for (const History& history : histories()) {
    if (history.bytes <= budget) {
      budget -= history.bytes;
      histories()[kept++] = history;
    } else {
      munmap(history.cells, history.bytes);
    }
  }
  histories().resize(kept);
}

Stamp take_run(RunningBlock& block) {
  u64 first = next_run.fetch_add(STAMP_RUN, std::memory_order_relaxed);
  if (first + STAMP_RUN > STAMP_LIMIT) {
    report("unsupported", "unsupported", "a launch with billions of barriers",
           {block.launch->name});
    abort();
  }
  run_owners[(first - block.launch->first_stamp) / STAMP_RUN] = block.number;
  return first;
}

bool is_strong(u32 kind) { return kind >= VOLATILE; }

Record latest_only(Record record) {
  record.spread = ORDERED;
  return record;
}

// Did a fence publish the record before this thread's last atomic or volatile read? Which address
// that read was of is not asked: this can hide a race, but never invents one.
bool handed_over(const RunningThread& thread, Record record, bool global) {
  const Launch& launch = *thread.owner->launch;
  if (!launch.has(FENCES)) return false;
  u32 block = global ? block_of(launch, record.stamp) : thread.owner->number;
  if (block >= launch.fences.size()) return false;
  const std::vector<Fence>& fences = launch.fences[block];
  auto fence = std::partition_point(fences.begin(), fences.end(),
                                    [&](const Fence& f) { return f.event < thread.acquired; });
  while (fence != fences.begin() && (--fence)->own > record.stamp) {
    if (!fence->device_wide && block != thread.owner->number) continue;
    bool same_warp = (fence->thread ^ record.thread) < WARP_SIZE;
    if (fence->thread == record.thread || record.stamp < fence->block ||
        (same_warp && record.stamp < fence->warp)) {
      return true;
    }
  }
  return false;
}

Spread unordered_reads(const RunningThread& thread, const Cell& cell, bool global) {
  Spread spread = unordered(thread, cell.read, global);
  if (!spread) return ORDERED;
  // Whoever made the last atomic or volatile read has seen what the others did there. That is how
  // the last block to count itself may reset the counter.
  if (is_strong(cell.read.kind) && !unordered(thread, latest_only(cell.read), global)) {
    return ORDERED;
  }
  return handed_over(thread, cell.read, global) ? ORDERED : spread;
}

Spread unordered_writes(const RunningThread& thread, const Cell& cell, bool global) {
  Spread spread = unordered(thread, cell.write, global);
  if (!spread) return ORDERED;
  if (cell.write.seen && !unordered(thread, latest_only(cell.read), global)) return ORDERED;
  return handed_over(thread, cell.write, global) ? ORDERED : spread;
}

bool reaches_hidden_write(Record record, Spread spread) {
  return record.hidden_write && spread >= record.hidden_write;
}

// A thread that zeroes a counter and then adds to it must still race with the others that add. This
// says how far from the thread they must be, if a record holds such a write that it comes after.
Spread exposure(const RunningThread& thread, Record record, bool plain_write, bool global) {
  const RunningBlock& block = *thread.owner;
  const Launch& launch = *block.launch;
  Spread reach = plain_write ? LANES : Spread(record.hidden_write);
  if (!reach || record.stamp < block.first_stamp) return ORDERED;
  if (global && block_of(launch, record.stamp) != block.number) return ORDERED;
  if (block.number < launch.fences.size() && !launch.fences[block.number].empty() &&
      launch.fences[block.number].back().own > record.stamp) {
    return ORDERED;
  }
  if (record.stamp < block.barrier_stamp) return global ? BLOCKS : ORDERED;
  return record.stamp < thread.stamp ? std::max(reach, WARPS) : reach;
}

// Whether two unordered accesses, of which one writes, are a race.
bool conflict(Record earlier, Access access, Spread spread, bool global) {
  if (!is_strong(earlier.kind) || !is_strong(access.kind)) return true;
  if (reaches_hidden_write(earlier, spread)) return true;
  if (spread == BLOCKS) return earlier.block_scope || access.flags & BLOCK_SCOPE;
  // The old way to reduce within a warp, which counts on its lanes running in lockstep.
  return !global && spread == LANES && earlier.kind == VOLATILE && access.kind == VOLATILE;
}

const char* noun(u32 kind, bool writes) {
  if (kind >= ATOMIC) return "atomic update";
  return writes || kind == REWRITE ? "write" : "read";
}

const char* advice(Record earlier, Access access, Spread spread) {
  if (is_strong(earlier.kind) && is_strong(access.kind) && !reaches_hidden_write(earlier, spread)) {
    return spread == BLOCKS ? "One of them is atomic only within its block."
                            : "Since Volta, `volatile` does not replace __syncwarp().";
  }
  if (spread == LANES) return "No __syncwarp() or __syncthreads() lies between them.";
  if (spread == WARPS) return "No __syncthreads() lies between them.";
  return "Nothing orders the two blocks.";
}

__attribute__((noinline)) void report_race(const RunningThread& thread, Access access, bool writes,
                                           Record earlier, bool earlier_writes, Spread spread,
                                           const Target& target) {
  const RunningBlock& block = *thread.owner;
  Launch& launch = *block.launch;
  if (launch.reported[access.site].exchange(true)) return;
  std::string other = "thread " + describe_index(earlier.thread, block.ntid);
  if (unordered(thread, latest_only(earlier), target.global) != spread) {
    // The record names only the latest of several threads, and it is one of the others that races.
    other = spread == LANES   ? "another lane of the warp"
            : spread == WARPS ? "another warp of the block"
                              : "another block";
  } else if (spread == BLOCKS) {
    other += " of block " + describe_index(block_of(launch, earlier.stamp), block.nctaid);
  }
  std::string theirs = noun(earlier.kind, earlier_writes);
  if (is_strong(access.kind) && reaches_hidden_write(earlier, spread)) {
    theirs = "plain write that came before the " + theirs;
  }
  report_fault(thread, "race",
               format("A race on %s memory: this %s of byte %lu of %s conflicts with the %s at %s "
                      "by %s. %s",
                      target.global ? "global" : "shared", noun(access.kind, writes), target.offset,
                      target.name, theirs.c_str(), describe_site(launch, earlier.site).c_str(),
                      other.c_str(), advice(earlier, access, spread)),
               access.site);
}

// Several threads wrote the same value, and this thread's group is among them.
bool among_writers(const RunningThread& thread, Record write, bool global) {
  return write.kind == PLAIN && write.spread &&
         unordered(thread, latest_only(write), global) <= write.spread;
}

void record_read(RunningThread& thread, Cell& cell, Access access, bool global) {
  cell.read = record_of(thread, access, unordered_reads(thread, cell, global));
}

}  // namespace

void begin_races(Launch& launch) {
  if (!run_owners) run_owners = static_cast<u32*>(reserve_pages(STAMP_LIMIT / STAMP_RUN * 4));
  if (next_run > SIM_STAMP_RESTART) {
    drop_histories_beyond(0);
    discard_blocks();
    next_run = STAMP_RUN;
  }
  launch.first_stamp = next_run;
}

void end_races() {
  for (History& history : histories()) {
    if (!history.user) continue;
    history.user->history = nullptr;
    history.user->unwatched = history.user->size;
    history.user = nullptr;
  }
  drop_histories_beyond(KEPT_HISTORY_BYTES);
}

void watch(const Launch& launch, Region& region) {
  static std::mutex mutex;
  std::lock_guard<std::mutex> lock(mutex);
  if (region.history) return;
  // Cells are aligned to addresses, so a region may reach into one more at each end.
  u64 needed = ((region.size >> launch.global_cell_shift) + 2) * sizeof(Cell);
  History* best = nullptr;
  for (History& history : histories()) {
    if (!history.user && history.bytes >= needed && (!best || history.bytes < best->bytes)) {
      best = &history;
    }
  }
  if (!best) {
    u64 bytes = 4096;
    while (bytes < needed) bytes += bytes / 4096 / 4 * 4096 + 4096;
    histories().push_back({static_cast<Cell*>(reserve_pages(bytes)), bytes, nullptr});
    best = &histories().back();
    madvise(best->cells, bytes, MADV_HUGEPAGE);
  }
  best->user = &region;
  region.unwatched = 0;
  __atomic_store_n(&region.history, best->cells, __ATOMIC_RELEASE);
}

void begin_stamps(RunningBlock& block) {
  block.first_stamp = block.barrier_stamp = block.last_stamp = take_run(block);
}

Stamp next_stamp(RunningBlock& block) {
  if (++block.last_stamp % STAMP_RUN == 0) block.last_stamp = take_run(block);
  return block.last_stamp;
}

void add_fence(RunningThread& thread, bool device_wide) {
  RunningBlock& block = *thread.owner;
  Launch& launch = *block.launch;
  if (launch.fences.size() <= block.number) launch.fences.resize(block.number + 1);
  thread.stamp = next_stamp(block);
  launch.fences[block.number].push_back({++launch.events, thread.stamp, thread.warp_stamp,
                                         block.barrier_stamp, u16(thread.index), device_wide});
}

void check_read(RunningThread& thread, Cell& cell, Access access, const Target& target) {
  Record write = cell.write;
  Spread spread = unordered_writes(thread, cell, target.global);
  // A loop around atomicCAS starts from a plain read, whose value it then verifies.
  if (spread && write.kind != COMPARE_AND_SWAP && conflict(write, access, spread, target.global) &&
      !among_writers(thread, write, target.global)) {
    report_race(thread, access, false, write, true, spread, target);
  }
  if (is_strong(access.kind) && is_strong(write.kind)) cell.write.seen = true;
  record_read(thread, cell, access, target.global);
}

void check_write(RunningThread& thread, Cell& cell, Access access, bool changes,
                 const Target& target) {
  Record write = cell.write, read = cell.read;
  Spread spread = unordered_writes(thread, cell, target.global);
  // Writing the value that is there harms nobody unless another thread changes it. The same holds
  // for a read, so it is recorded as one.
  if (!changes && access.kind < ATOMIC && !(spread && write.kind >= ATOMIC)) {
    if (spread > write.spread) cell.write.spread = spread;
    if (access.kind == PLAIN) access.kind = REWRITE;
    record_read(thread, cell, access, target.global);
    return;
  }
  if (spread && conflict(write, access, spread, target.global)) {
    report_race(thread, access, true, write, true, spread, target);
  } else if (Spread readers = unordered_reads(thread, cell, target.global)) {
    bool starts_loop = access.kind == COMPARE_AND_SWAP && read.kind == PLAIN;
    if (!starts_loop && conflict(read, access, readers, target.global)) {
      report_race(thread, access, true, read, false, readers, target);
    }
  }
  cell.write = record_of(thread, access, is_strong(access.kind) ? spread : ORDERED);
  if (is_strong(access.kind)) {
    Spread hidden = exposure(thread, write, write.kind == PLAIN, target.global);
    cell.write.hidden_write =
        hidden ? hidden : exposure(thread, read, read.kind == REWRITE, target.global);
  }
  if (access.flags & RESULT_USED) {
    cell.write.seen = true;
    record_read(thread, cell, access, target.global);
  }
}

}  // namespace sim
