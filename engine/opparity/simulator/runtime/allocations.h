// The table of everything that is device memory.
#pragma once

#include <mutex>
#include <string>

#include "kernel/abi.h"

namespace sim {

// PINNED and MANAGED memory has an ordinary address, which both the host and kernels may use.
enum Origin : u32 { REGISTERED, MALLOC, VARIABLE, PINNED, MANAGED };

// Held by every function of the runtime that touches shared state, and for the whole of a launch.
std::recursive_mutex& runtime_mutex();
struct RuntimeLock : std::lock_guard<std::recursive_mutex> {
  RuntimeLock() : lock_guard(runtime_mutex()) {}
};

extern Region regions[SLOTS];

inline bool is_device_address(u64 address) { return (address & TAG_MASK) == GLOBAL_TAG; }

// New memory is filled with 0xFF, which is a NaN in every format. Null if there is not enough.
Region* allocate(u64 size, Origin origin, const std::string& name);
void release(Region& region);

// The region that an address names, whether or not it is live and the address is within bounds.
Region* find_region(u64 address);

// "byte 40 of x, which has 32 bytes"
std::string describe_position(s64 offset, const std::string& name, u64 size);

// Zeroed pages that cost nothing until they are touched. Aborts if there is no address space.
void* reserve_pages(u64 bytes);

}  // namespace sim
