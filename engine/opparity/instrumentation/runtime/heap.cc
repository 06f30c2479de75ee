// A heap in which an address alone tells the bounds of its block.
//
// Each size of slot has a region of its own. A block begins a quarter of the way into its slot, and
// fills at most a quarter, so an access that misses it by thrice its size still hits no other.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <mutex>

#include "runtime.h"

namespace checks {
namespace {

// Powers of two.
constexpr int SMALLEST_SLOT = 8, SMALLEST_TENSOR_SLOT = 18, LARGEST_SLOT = 32, REGION = 35;
constexpr u64 HEAP_BYTES = u64(LARGEST_SLOT + 1) << REGION;
// A freed block is not used again at once, so that a pointer to it is seen to be stale.
constexpr u64 QUARANTINED_BLOCKS = 16, QUARANTINED_BYTES = 8 << 20;
// NaN in every floating-point type. The real build's pattern is finite, and vanishes times 0.
constexpr int POISON_BYTE = 0xFF;

struct Block {
  // `usable` is 0 once it is freed.
  u32 usable, size, next_free;
  bool is_tensor, is_freed;
};

struct Region {
  Block* blocks;
  u32 used, free_count, first_free, last_free;
};

// Until it is started, the heap lies where no address does.
uintptr_t heap_start = u64(1) << 63;
Region regions[LARGEST_SLOT + 1];
std::mutex heap_mutex;

struct Place {
  int slot_bits;
  u32 index;
  // From the start of the block, and so negative before it.
  int64_t offset;

  explicit Place(uintptr_t address) {
    const u64 in_heap = address - heap_start, in_region = in_heap & ((u64(1) << REGION) - 1);
    slot_bits = std::max<int>(in_heap >> REGION, SMALLEST_SLOT);
    index = in_region >> slot_bits;
    offset = in_region - (u64(index) << slot_bits) - (u64(1) << (slot_bits - 2));
  }
  explicit Place(const void* pointer) : Place(reinterpret_cast<uintptr_t>(pointer)) {}
  Block& block() const { return regions[slot_bits].blocks[index]; }
};

std::string bytes_text(u64 count) {
  return std::to_string(count) + (count == 1 ? " byte" : " bytes");
}

std::string describe_block(const Block& block) {
  return (block.is_tensor ? "a tensor of " : "a buffer of ") + bytes_text(block.size);
}

[[noreturn]] __attribute__((noinline)) void fail_bounds(uintptr_t address, u64 size, bool writes,
                                                        uintptr_t site) {
  const Place place(address);
  const Block& block = place.block();
  const std::string access = (writes ? "It writes " : "It reads ") + bytes_text(size) + " at ";
  if (block.is_freed && u64(place.offset) < block.size) {
    fail("freed", access + describe_address(address) + ", which has been freed.", site);
  }
  const bool is_near = place.index < regions[place.slot_bits].used && !block.is_freed;
  fail(writes ? "write" : "read",
       access +
           (is_near ? describe_address(address) : "an address outside every tensor and buffer") +
           ".",
       site);
}

}  // namespace

void start_heap() {
  // So that a slot is aligned to its size.
  const u64 largest = u64(1) << LARGEST_SLOT;
  heap_start = (reinterpret_cast<uintptr_t>(reserve(HEAP_BYTES + largest)) + largest) & -largest;
  for (int bits = SMALLEST_SLOT; bits <= LARGEST_SLOT; ++bits) {
    regions[bits].blocks = static_cast<Block*>(reserve(sizeof(Block) << (REGION - bits)));
  }
  // A huge page for each sparse slot would only cost time.
  madvise(reinterpret_cast<void*>(heap_start), HEAP_BYTES, MADV_NOHUGEPAGE);
}

bool is_on_our_heap(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) - heap_start < HEAP_BYTES;
}

void* allocate(u64 size, u64 alignment, bool is_tensor) {
  int bits = is_tensor ? SMALLEST_TENSOR_SLOT : SMALLEST_SLOT;
  while (bits <= LARGEST_SLOT && (u64(1) << (bits - 2)) < std::max(size, alignment)) ++bits;
  if (!thread_count || bits > LARGEST_SLOT) return nullptr;
  Region& region = regions[bits];
  u32 index;
  {
    const std::lock_guard<std::mutex> lock(heap_mutex);
    if (region.free_count > std::clamp<u64>(QUARANTINED_BYTES >> bits, 1, QUARANTINED_BLOCKS)) {
      index = region.first_free;
      region.first_free = region.blocks[index].next_free;
      --region.free_count;
    } else if (region.used < u64(1) << (REGION - bits)) {
      index = region.used++;
    } else {
      return nullptr;
    }
    region.blocks[index] = {u32(size), u32(size), 0, is_tensor, false};
  }
  const u64 slot = heap_start + (u64(bits) << REGION) + (u64(index) << bits);
  void* pointer = reinterpret_cast<void*>(slot + (u64(1) << (bits - 2)));
  forget(pointer, size);
  return memset(pointer, POISON_BYTE, size);
}

void deallocate(void* pointer) {
  const Place place(pointer);
  Block& block = place.block();
  if (block.is_freed) fail("freed", "It frees " + describe_block(block) + " a second time.", 0);
  if (current()) settle_write();
  const std::lock_guard<std::mutex> lock(heap_mutex);
  block.usable = 0;
  block.is_freed = true;
  Region& region = regions[place.slot_bits];
  (region.free_count++ ? region.blocks[region.last_free].next_free : region.first_free) =
      place.index;
  region.last_free = place.index;
}

u64 size_of(const void* pointer) { return Place(pointer).block().size; }

inline void check_bounds(uintptr_t address, u64 size, bool writes, uintptr_t site) {
  if (address - heap_start >= HEAP_BYTES) return;
  const Place place(address);
  const u64 usable = place.block().usable, offset = place.offset;
  if (!LIKELY(offset <= usable && size <= usable - offset))
    fail_bounds(address, size, writes, site);
}

std::string describe_address(uintptr_t address) {
  if (address - heap_start >= HEAP_BYTES) return "a shared variable";
  const Place place(address);
  return "byte " + std::to_string(place.offset) + " of " + describe_block(place.block());
}

}  // namespace checks
