// Checks bounds, alignment and unwritten shared memory, and feeds the race check.
#include "accesses.h"

#include <driver_types.h>
#include <sched.h>

#include <cstring>

#include "allocations.h"
#include "findings.h"
#include "races.h"
#include "scheduler.h"

#define SIM_COLD __attribute__((noinline, cold))

namespace sim {
namespace {

// How many atomics a thread may make in one turn, in case it is waiting for another's.
constexpr u32 ATOMICS_PER_TURN = 64;

// Keeps two host threads from checking and changing the same global memory at once.
class StripeLock {
 public:
  SIM_INLINE StripeLock(const Launch& launch, u64 address) {
    if (!launch.parallel) return;
    held_ = &stripes[(address >> 8 ^ slot_of(address) * 37) % STRIPES].held;
    while (held_->exchange(true, std::memory_order_acquire)) sched_yield();
  }
  SIM_INLINE ~StripeLock() {
    if (held_) held_->store(false, std::memory_order_release);
  }

 private:
  static constexpr u64 STRIPES = 1024;
  struct alignas(64) Stripe {
    std::atomic<bool> held;
  };
  static inline Stripe stripes[STRIPES];
  std::atomic<bool>* held_ = nullptr;
};

// A call of memcpy or memcmp would cost more than the rest of an access.
template <class Use>
SIM_INLINE auto with_size(u32 bytes, Use use) {
  if (SIM_LIKELY(bytes == 4)) return use(u32());
  if (bytes == 16) return use(u128());
  if (bytes == 8) return use(u64());
  return bytes == 2 ? use(u16()) : use(u8());
}

SIM_INLINE void copy(u8* to, const void* from, u32 bytes) {
  with_size(bytes, [&](auto word) { memcpy(to, from, sizeof word); });
}

SIM_INLINE bool differ(const u8* a, const u8* b, u32 bytes) {
  return with_size(bytes, [&](auto word) { return memcmp(a, b, sizeof word) != 0; });
}

SIM_INLINE bool fits(u64 address, u64 offset, u64 size, Access access) {
  if (offset >= size || address & (access.bytes - 1)) return false;
  // The compiler may widen a load of three elements to four. Being aligned, that is harmless.
  return SIM_LIKELY(offset + access.bytes <= size) ||
         !(access.used_elements & ((1u << access.bytes / access.element_bytes) - 1) &
           ~0u << (size - offset) / access.element_bytes);
}

// Faults

std::string describe(Access access, bool writes) {
  const char* noun = access.kind >= ATOMIC ? "atomic update" : writes ? "write" : "read";
  return format("%s %u-byte %s", access.bytes == 8 ? "An" : "A", access.bytes, noun);
}

[[noreturn]] SIM_COLD void fail_misplaced(RunningThread& thread, s64 offset, const char* name,
                                          u64 size, Access access, bool writes) {
  std::string what = describe(access, writes), where = describe_position(offset, name, size);
  if (offset < 0 || u64(offset) + access.bytes > size) {
    fail(thread, cudaErrorIllegalAddress, "bounds", what + " is out of bounds, at " + where + ".",
         access.site);
  }
  if (offset % access.bytes == 0) {
    where += format(" and starts at an address that is no multiple of %u", access.bytes);
  }
  fail(thread, cudaErrorMisalignedAddress, "alignment", what + " is misaligned, at " + where + ".",
       access.site);
}

[[noreturn]] SIM_COLD void fail_pointer(RunningThread& thread, const std::string& pointer,
                                        Access access, bool writes) {
  fail(thread, cudaErrorIllegalAddress, "pointer",
       describe(access, writes) + " goes through " + pointer + ".", access.site);
}

SIM_COLD Region& find_unusual_region(RunningThread& thread, u64 address, Access access,
                                     bool writes) {
  Region* region = find_region(address);
  if (!region) {
    const char* pointer = address < 1 << 20 ? "a null pointer"
                          : address >> 48   ? "a pointer into no allocation"
                                            : "a host pointer, which a kernel cannot use";
    fail_pointer(thread, pointer, access, writes);
  }
  if (!region->references) {
    fail_pointer(thread, format("a pointer into %s, which was freed", region->name), access,
                 writes);
  }
  if (!fits(address, address - region->begin, region->size, access)) {
    fail_misplaced(thread, address - region->begin, region->name, region->size, access, writes);
  }
  return *region;
}

// Finding the bytes

// Where an access lands.
struct Bytes {
  u8* data;
  Cell* cells;
  u32 cell_shift;
  u64 offset;
  const Region* region;  // Null for shared memory.
  u32 array;

  u32 cell_count(Access access) const { return ((access.bytes - 1) >> cell_shift) + 1; }
  Target target(const RunningThread& thread, u32 cell) const {
    const char* name = region ? region->name : (*thread.owner->launch->shared_names)[array].c_str();
    return {name, offset + (cell << cell_shift), region != nullptr};
  }
};

[[noreturn]] SIM_COLD void fail_shared(RunningThread& thread, u32 address, Access access,
                                       bool writes) {
  const RunningBlock& block = *thread.owner;
  u32 array = (address >> 24) - 1;
  if (array >= block.shared_count) {
    fail(thread, cudaErrorIllegalAddress, "bounds",
         describe(access, writes) + " is far outside every shared array.", access.site);
  }
  fail_misplaced(thread, s32(address - shared_address(array)),
                 (*block.launch->shared_names)[array].c_str(), block.shared[array].size, access,
                 writes);
}

SIM_INLINE Bytes find_shared(RunningThread& thread, u32 address, Access access, bool writes) {
  const RunningBlock& block = *thread.owner;
  u32 array = (address >> 24) - 1, offset = address - shared_address(array);
  if (array >= block.shared_count || !fits(address, offset, block.shared[array].size, access)) {
    fail_shared(thread, address, access, writes);
  }
  const SharedMemory& memory = block.shared[array];
  u32 shift = block.launch->shared_cell_shift;
  return {memory.data + offset, memory.history + (offset >> shift), shift, offset, nullptr, array};
}

SIM_INLINE Bytes find_global(RunningThread& thread, u64 address, Access access, bool writes) {
  Region* region = &regions[slot_of(address)];
  if (!region->references || !fits(address, address - region->begin, region->size, access)) {
    region = &find_unusual_region(thread, address, access, writes);
  }
  const Launch& launch = *thread.owner->launch;
  if (!__atomic_load_n(&region->history, __ATOMIC_ACQUIRE)) watch(launch, *region);
  u32 shift = launch.global_cell_shift;
  Cell* cells = region->history + ((address >> shift) - (region->begin >> shift));
  u64 offset = address - region->begin;
  return {region->host + offset, cells, shift, offset, region, 0};
}

u8* find_local(RunningThread& thread, u64 address, Access access, bool writes) {
  u32 slot = slot_of(address);
  if (slot >= thread.local_count) {
    fail_pointer(thread, "a pointer into a local array that is gone", access, writes);
  }
  const LocalArray& array = thread.locals[slot];
  u64 offset = address - slot_address(LOCAL_TAG, slot);
  if (!fits(address, offset, array.size, access)) {
    fail_misplaced(thread, offset, "a local array", array.size, access, writes);
  }
  return array.data + offset;
}

// Unwritten shared memory

SIM_INLINE bool is_written(const RunningThread& thread, const Cell& cell) {
  return cell.write.stamp >= thread.owner->first_stamp;
}

// Copying a struct reads its padding, which is the unwritten end of a word that was begun.
bool looks_like_padding(const RunningThread& thread, const Bytes& bytes, u32 start) {
  s64 word = s64((bytes.offset + start) / 8 * 8 >> bytes.cell_shift);
  return is_written(thread, bytes.cells[word - s64(bytes.offset >> bytes.cell_shift)]);
}

// An element that is partly written is let through, since it too may hold padding.
SIM_COLD void check_unwritten(RunningThread& thread, const Bytes& bytes, Access access) {
  for (u32 start = 0, element = 0; start < access.bytes; start += access.element_bytes, element++) {
    bool written = false;
    for (u32 i = start; i < start + access.element_bytes; i++) {
      if (is_written(thread, bytes.cells[i >> bytes.cell_shift])) {
        written = true;
      } else {
        bytes.data[i] = 0xFF;  // Not what the last block left there, which may well look right.
      }
    }
    if (access.copied_elements >> element & 1 && looks_like_padding(thread, bytes, start)) continue;
    if (written || !(access.used_elements >> element & 1) || access.flags & MAY_BE_UNWRITTEN ||
        thread.owner->launch->reported[access.site].exchange(true)) {
      continue;
    }
    report_fault(
        thread, "uninitialized",
        format("%s uses byte %lu of %s, which no thread of the block has written yet. "
               "Either nothing initialises it, or a barrier is missing.",
               describe(access, false).c_str(), bytes.offset + start, bytes.target(thread, 0).name),
        access.site);
  }
}

// Shuffles of absent lanes

// Correct kernels make such shuffles and discard the result. So this waits until the value, which
// arithmetic keeps recognisable, is stored. It then explains a NaN that would be hard to trace.
SIM_COLD void note_undefined_value(RunningThread& thread, const void* value, Access access) {
  for (u32 at = 0; at + 4 <= access.bytes; at += 4) {
    u32 word;
    memcpy(&word, static_cast<const u8*>(value) + at, 4);
    if ((word & 0x7FFFFFFF) != UNDEFINED_LANE) continue;
    u32 site = thread.owner->absent_lane_site;
    report("note", "uninitialized",
           "A shuffle read from a lane that has exited, does not exist or is not in its mask. A "
           "GPU's result is undefined, and the simulator's is a NaN, which was stored at " +
               describe_site(*thread.owner->launch, access.site) + ".",
           place_of(thread, site));
    thread.owner->absent_lane_site = -1;
    return;
  }
}

// Reading and writing

// A thread that reads with an atomic or a volatile may be waiting for another. If it has not read
// this address lately, it is working and not spinning.
void note_poll(RunningThread& thread, u64 address) {
  thread.acquired = thread.owner->launch->has(FENCES) ? ++thread.owner->launch->events : 0;
  u32 known = std::min<u32>(thread.polls, std::size(thread.polled));
  if (std::find(thread.polled, thread.polled + known, address) == thread.polled + known) {
    thread.polled[thread.polls++ % std::size(thread.polled)] = address;
    thread.owner->worker->progressed = true;
  }
}

__attribute__((noinline)) void check_reads(RunningThread& thread, Bytes bytes, Access access) {
  u32 count = bytes.cell_count(access);
  if (!bytes.region && !std::all_of(bytes.cells, bytes.cells + count,
                                    [&](const Cell& cell) { return is_written(thread, cell); })) {
    check_unwritten(thread, bytes, access);
  }
  for (u32 i = 0; i < count; i++) {
    // The compiler widens loads, and the extra elements may be another thread's to write.
    u32 first = (i << bytes.cell_shift) / access.element_bytes;
    u32 elements = std::max(1u, (1u << bytes.cell_shift) / access.element_bytes);
    if (access.used_elements >> first & ((1u << elements) - 1)) {
      check_read(thread, bytes.cells[i], access, bytes.target(thread, i));
    }
  }
}

SIM_INLINE const u8* read_bytes(RunningThread& thread, const Bytes& bytes, Access access,
                                bool global) {
  bool simple = access.kind == PLAIN && access.used_elements == 0xFF;
  for (u32 i = 0, count = bytes.cell_count(access); simple && i < count; i++) {
    Cell& cell = bytes.cells[i];
    simple =
        (global || is_written(thread, cell)) && record_simple_read(thread, cell, access, global);
  }
  if (!simple) check_reads(thread, bytes, access);
  return bytes.data;
}

__attribute__((noinline)) void check_one_write(RunningThread& thread, Bytes bytes, u32 cell,
                                               Access access, bool changes) {
  check_write(thread, bytes.cells[cell], access, changes, bytes.target(thread, cell));
}

SIM_INLINE void write_bytes(RunningThread& thread, const Bytes& bytes, const void* value,
                            Access access, bool global) {
  u32 size = 1 << bytes.cell_shift;
  for (u32 i = 0, count = bytes.cell_count(access); i < count; i++) {
    Cell& cell = bytes.cells[i];
    bool changes = (!global && !is_written(thread, cell)) ||
                   differ(bytes.data + i * size, static_cast<const u8*>(value) + i * size, size);
    if (changes) thread.owner->worker->progressed = true;
    if (!changes || access.kind != PLAIN || !record_simple_write(thread, cell, access, global)) {
      check_one_write(thread, bytes, i, access, changes);
    }
  }
  copy(bytes.data, value, access.bytes);
}

// Pausing before each volatile access keeps a warp's lanes in step, and lets a spin end.
SIM_INLINE void before_read(RunningThread& thread, u64 address, Access access) {
  if (SIM_LIKELY(access.kind == PLAIN)) return;
  pause(thread, access.site);
  note_poll(thread, address);
}

SIM_INLINE void before_write(RunningThread& thread, Access access) {
  if (access.kind == VOLATILE) pause(thread, access.site);
}

__attribute__((noinline)) const u8* read_shared(Thread* base, u32 address, Access access) {
  RunningThread& thread = running(base);
  before_read(thread, address, access);
  return read_bytes(thread, find_shared(thread, address, access, false), access, false);
}

__attribute__((noinline)) void write_shared(Thread* base, u32 address, const void* value,
                                            Access access) {
  RunningThread& thread = running(base);
  before_write(thread, access);
  write_bytes(thread, find_shared(thread, address, access, true), value, access, false);
}

const u8* read(Thread* base, u64 address, Access access) {
  RunningThread& thread = running(base);
  if ((address & TAG_MASK) == SHARED_TAG) return read_shared(base, address, access);
  if ((address & TAG_MASK) == LOCAL_TAG) return find_local(thread, address, access, false);
  before_read(thread, address, access);
  Bytes bytes = find_global(thread, address, access, false);
  StripeLock lock(*thread.owner->launch, address);
  return read_bytes(thread, bytes, access, true);
}

__attribute__((noinline)) void write(Thread* base, u64 address, const void* value, Access access) {
  RunningThread& thread = running(base);
  if ((address & TAG_MASK) == SHARED_TAG) return write_shared(base, address, value, access);
  if ((address & TAG_MASK) == LOCAL_TAG) {
    return copy(find_local(thread, address, access, true), value, access.bytes);
  }
  before_write(thread, access);
  Bytes bytes = find_global(thread, address, access, true);
  if (thread.owner->absent_lane_site >= 0) note_undefined_value(thread, value, access);
  StripeLock lock(*thread.owner->launch, address);
  write_bytes(thread, bytes, value, access, true);
}

// Short cuts
//
// Most accesses are plain, lie within one cell, and follow nothing that they could race with. These
// do just that case, without a call or a loop, and leave every other to the functions above.

const u8* read_shared_quickly(Thread* base, u32 address, Access access) {
  RunningThread& thread = running(base);
  const RunningBlock& block = *thread.owner;
  u32 array = (address >> 24) - 1, offset = address - shared_address(array);
  if (array < block.shared_count && access.kind == PLAIN && access.used_elements) {
    const SharedMemory& memory = block.shared[array];
    u32 shift = block.launch->shared_cell_shift;
    if (u64(offset) + access.bytes <= memory.size && !(offset & (access.bytes - 1)) &&
        access.bytes <= 1u << shift) {
      Cell& cell = memory.history[offset >> shift];
      if (is_written(thread, cell) && record_simple_read(thread, cell, access, false)) {
        return memory.data + offset;
      }
    }
  }
  return read_shared(base, address, access);
}

template <class Word>
void write_shared_quickly(Thread* base, u32 address, const void* value, Access access) {
  RunningThread& thread = running(base);
  const RunningBlock& block = *thread.owner;
  u32 array = (address >> 24) - 1, offset = address - shared_address(array);
  if (array < block.shared_count && access.kind == PLAIN && access.bytes == sizeof(Word)) {
    const SharedMemory& memory = block.shared[array];
    if (offset + sizeof(Word) <= memory.size && offset % sizeof(Word) == 0) {
      Cell& cell = memory.history[offset / sizeof(Word)];
      u8* data = memory.data + offset;
      if ((!is_written(thread, cell) || memcmp(data, value, sizeof(Word))) &&
          record_simple_write(thread, cell, access, false)) {
        memcpy(data, value, sizeof(Word));
        block.worker->progressed = true;
        return;
      }
    }
  }
  write_shared(base, address, value, access);
}

template <class Word>
void write_quickly(Thread* base, u64 address, const void* value, Access access) {
  RunningThread& thread = running(base);
  const Region& region = regions[slot_of(address)];
  Cell* history = __atomic_load_n(&region.history, __ATOMIC_ACQUIRE);
  u64 offset = address - region.begin;
  if (history && access.kind == PLAIN && access.bytes == sizeof(Word) && offset < region.size &&
      offset + sizeof(Word) <= region.size && address % sizeof(Word) == 0 &&
      thread.owner->absent_lane_site < 0) {
    Cell& cell = history[address / sizeof(Word) - region.begin / sizeof(Word)];
    StripeLock lock(*thread.owner->launch, address);
    if (memcmp(region.host + offset, value, sizeof(Word)) &&
        record_simple_write(thread, cell, access, true)) {
      memcpy(region.host + offset, value, sizeof(Word));
      thread.owner->worker->progressed = true;
      return;
    }
  }
  write(base, address, value, access);
}

// Atomics

// A kernel with atomics on global memory runs on one host thread, so they need no lock.
u8* begin_atomic(Thread* base, u64 address, Access access) {
  RunningThread& thread = running(base);
  if ((address & TAG_MASK) == LOCAL_TAG) {
    fail_pointer(thread, "a pointer to local memory, which has no atomics", access, true);
  }
  bool shared = (address & TAG_MASK) == SHARED_TAG;
  Bytes bytes = shared ? find_shared(thread, address, access, true)
                       : find_global(thread, address, access, true);
  if (shared && !is_written(thread, bytes.cells[0])) check_unwritten(thread, bytes, access);
  if (access.flags & RESULT_USED) note_poll(thread, address);
  for (u32 i = 0; i < bytes.cell_count(access); i++) {
    check_write(thread, bytes.cells[i], access, true, bytes.target(thread, i));
  }
  return bytes.data;
}

void end_atomic(Thread* base, const u8* data, bool changed, Access access) {
  RunningThread& thread = running(base);
  Worker& worker = *thread.owner->worker;
  if (changed) worker.progressed = true;
  if (thread.owner->absent_lane_site >= 0) note_undefined_value(thread, data, access);
  if (access.flags & RESULT_USED && (!changed || ++worker.atomics % ATOMICS_PER_TURN == 0)) {
    pause(thread, access.site);
  }
}

// Blocks that wait at the previous grid-wide barrier leave it during the pause. If they left it
// after this fence, they would seem to be ordered after it.
void fence(Thread* base, bool device_wide, u32 site) {
  pause(running(base), site);
  add_fence(running(base), device_wide);
}

// Asynchronous copies

// The destination is undefined from the start of a copy until it is waited for, so it is written
// at both times: first with NaNs.
void start_copy(Thread* base, u32 to, u64 from, u32 bytes_to_read, Access access) {
  RunningThread& thread = running(base);
  PendingCopy pending = {{}, to, thread.copy_group, access};
  if (bytes_to_read > access.bytes) {
    fail(thread, cudaErrorIllegalInstruction, "bounds",
         format("A cp.async of %u bytes is told to read %u.", access.bytes, bytes_to_read),
         access.site);
  }
  if (bytes_to_read == access.bytes) {
    memcpy(pending.data, read(base, from, access), access.bytes);
  } else {
    Access one_byte = {access.site, 1, 1, 0xFF, PLAIN, 0, 0};
    for (u32 i = 0; i < bytes_to_read; i++) pending.data[i] = *read(base, from + i, one_byte);
  }
  u128 undefined = ~u128(0);
  write_shared(base, to, &undefined, access);
  thread.copies.push_back(pending);
}

void await_copies(Thread* base, u32 groups_left) {
  RunningThread& thread = running(base);
  auto pending = thread.copies.begin();
  for (; pending != thread.copies.end() && thread.copy_group - pending->group > groups_left;
       ++pending) {
    write_shared(base, pending->address, pending->data, pending->access);
  }
  thread.copies.erase(thread.copies.begin(), pending);
}

}  // namespace

void finish_copies(RunningThread& thread) {
  thread.copy_group++;
  await_copies(&thread, 0);
}

const u8* read_checked(Thread* thread, u64 address, Access access) {
  return read(thread, address, access);
}

void add_memory_services(const Kernel& kernel) {
  Services& services = *kernel.services;
  services.regions = regions;
  services.read = read;
  services.write =
      with_size(kernel.global_cell_bytes, [](auto word) { return &write_quickly<decltype(word)>; });
  services.read_shared = read_shared_quickly;
  services.write_shared = with_size(
      kernel.shared_cell_bytes, [](auto word) { return &write_shared_quickly<decltype(word)>; });
  services.begin_atomic = begin_atomic;
  services.end_atomic = end_atomic;
  services.fence = fence;
  services.start_copy = start_copy;
  services.commit_copies = [](Thread* thread) { running(thread).copy_group++; };
  services.await_copies = await_copies;
}

}  // namespace sim
