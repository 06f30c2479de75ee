// Loads and stores. Only those that need no more than a bounds check stay inside the kernel.
#pragma once

#include "abi.h"

// A kernel with hundreds of loads compiles much faster if they are calls.
#ifdef SIM_LARGE_KERNEL
#define SIM_ACCESS static __attribute__((noinline, unused))
#else
#define SIM_ACCESS static SIM_INLINE
#endif

namespace sim {

// A plain read of global memory, or through a generic address.
SIM_ACCESS const u8* read_global(Thread* thread, u64 address, Access access) {
#ifndef SIM_RECORD_ALL_READS  // Defined if it is not known which memory the kernel writes.
  const Region& region = services.regions[slot_of(address)];
  u64 offset = address - region.begin;
  if (SIM_LIKELY(offset < region.unwatched && offset + access.bytes <= region.unwatched &&
                 !(address & (access.bytes - 1)))) {
    return region.host + offset;
  }
#endif
  return services.read(thread, address, access);
}

// Null if the access is faulty.
static SIM_INLINE u8* find_local(Thread* thread, u64 address, u32 bytes) {
  u32 slot = slot_of(address);
  if (slot >= thread->local_count || address & (bytes - 1)) return nullptr;
  const LocalArray& array = thread->locals[slot];
  u64 offset = address - slot_address(LOCAL_TAG, slot);
  return offset < array.size && offset + bytes <= array.size ? array.data + offset : nullptr;
}

SIM_ACCESS const u8* read_local(Thread* thread, u64 address, Access access) {
  const u8* data = find_local(thread, address, access.bytes);
  return SIM_LIKELY(data) ? data : services.read(thread, address, access);
}

static SIM_INLINE void write_local(Thread* thread, u64 address, const void* value, Access access) {
  u8* data = find_local(thread, address, access.bytes);
  if (SIM_LIKELY(data)) {
    __builtin_memcpy(data, value, access.bytes);
  } else {
    services.write(thread, address, value, access);
  }
}

// Gives an array on the host's stack a local address, until its function returns.
static SIM_INLINE u64 add_local(Thread* thread, const u8* data, u64 size) {
  thread->locals[thread->local_count] = {const_cast<u8*>(data), size};
  return slot_address(LOCAL_TAG, thread->local_count++);
}

// A call of a device function.
class Frame {
 public:
  SIM_INLINE Frame(Thread* thread, u32 max_depth) : thread_(thread), locals_(thread->local_count) {
    if (++thread->call_depth > max_depth) services.unsupported(thread, "deep recursion", 0);
  }
  SIM_INLINE ~Frame() {
    thread_->local_count = locals_;
    thread_->call_depth--;
  }

 private:
  Thread* thread_;
  u32 locals_;
};

}  // namespace sim
