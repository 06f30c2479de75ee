// The functions that instrumented code calls before each access, and memcpy and its kin.
#include <algorithm>
#include <cstring>

#include "runtime.h"

namespace checks {
namespace {

// A thread that spins on a plain variable must not keep the others from running.
constexpr u32 ACCESSES_PER_TURN = 100'000;
// What an access costs more while threads may race.
constexpr u64 STEPS_TO_TRACK = 2;
constexpr u64 COMPARED_BYTES = 4096;

// A write is announced before it happens. Whether it changed anything shows afterwards.
struct {
  uintptr_t address, site;
  u64 size;
  // In a copy of a struct, the read is announced between the write's announcement and the write.
  bool saw_a_read;
  u8 before[COMPARED_BYTES];
} announced;
u32 accesses_this_turn = 0;

__attribute__((noinline)) void track(uintptr_t address, u64 size, bool writes, uintptr_t site) {
  if (!current()) return;
  steps += STEPS_TO_TRACK;
  const bool overlaps =
      address < announced.address + announced.size && announced.address < address + size;
  if (writes || announced.saw_a_read || overlaps) settle_write();
  announced.saw_a_read = true;
  if (++accesses_this_turn > ACCESSES_PER_TURN && !announced.size) {
    accesses_this_turn = 0;
    yield();
  }
  if (!writes) return record_read(address, size, site);
  if (size > COMPARED_BYTES) return record_write(address, size, site, nullptr);
  memcpy(announced.before, reinterpret_cast<void*>(address), size);
  announced.address = address;
  announced.size = size;
  announced.site = site;
  announced.saw_a_read = false;
}

[[noreturn]] __attribute__((noinline)) void fail_costly() { fail("costly", "", 0); }

__attribute__((always_inline)) inline void on_access(const void* pointer, u64 size, bool writes,
                                                     uintptr_t site) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  if (!LIKELY(++steps < step_limit)) fail_costly();
  check_bounds(address, size, writes, site);
  if (other_threads) track(address, size, writes, site);
}

// Checks the bounds of a whole range, and says whether to record it too.
bool on_range(const void* pointer, u64 size, bool writes, uintptr_t site) {
  if (!size) return false;
  check_bounds(reinterpret_cast<uintptr_t>(pointer), size, writes, site);
  if (!other_threads || !current()) return false;
  steps += size / 4;
  settle_write();
  return true;
}

void on_read_range(const void* from, u64 size, uintptr_t site) {
  if (on_range(from, size, false, site)) record_read(reinterpret_cast<uintptr_t>(from), size, site);
}

void* move_bytes(void* to, const void* from, u64 size, uintptr_t site) {
  on_read_range(from, size, site);
  if (on_range(to, size, true, site))
    record_write(reinterpret_cast<uintptr_t>(to), size, site, from);
  return memmove(to, from, size);
}

// As UBSan describes a type.
struct TypeDescriptor {
  uint16_t kind, info;
  char name[1];
};

struct ArrayAccess {
  const char* file;
  u32 line, column;
  const TypeDescriptor *array, *index;
};

}  // namespace

inline void settle_write() {
  if (const u64 size = announced.size) {
    announced.size = 0;
    record_write(announced.address, size, announced.site, announced.before);
  }
}

#define DEFINE_ACCESSES(size)                                                           \
  EXPORT void __tsan_read##size(const void* at) { on_access(at, size, false, CALLER); } \
  EXPORT void __tsan_write##size(void* at) { on_access(at, size, true, CALLER); }
DEFINE_ACCESSES(1)
DEFINE_ACCESSES(2)
DEFINE_ACCESSES(4)
DEFINE_ACCESSES(8)
DEFINE_ACCESSES(16)

EXPORT void __tsan_read_range(const void* at, size_t size) { on_access(at, size, false, CALLER); }
EXPORT void __tsan_write_range(void* at, size_t size) { on_access(at, size, true, CALLER); }
// A destructor resets the table of virtual functions before it joins the thread that uses it.
EXPORT void __tsan_vptr_update(void*, void*) {}

EXPORT void* WRAP(memcpy)(void* to, const void* from, size_t size) {
  return move_bytes(to, from, size, CALLER);
}

EXPORT void* WRAP(memmove)(void* to, const void* from, size_t size) {
  return move_bytes(to, from, size, CALLER);
}

EXPORT void* WRAP(memset)(void* to, int value, size_t size) {
  if (on_range(to, size, true, CALLER)) {
    u8 pattern[COMPARED_BYTES];
    memset(pattern, value, std::min(size, sizeof pattern));
    for (u64 done = 0; done < size; done += sizeof pattern) {
      const u64 part = std::min(size - done, sizeof pattern);
      record_write(reinterpret_cast<uintptr_t>(to) + done, part, CALLER, pattern);
    }
  }
  return memset(to, value, size);
}

EXPORT int WRAP(memcmp)(const void* first, const void* second, size_t size) {
  on_read_range(first, size, CALLER);
  on_read_range(second, size, CALLER);
  return memcmp(first, second, size);
}

EXPORT void __ubsan_handle_out_of_bounds(const ArrayAccess* access, u64 index) {
  const int unused_bits = 64 - std::min(1 << (access->index->info >> 1), 64);
  const bool is_signed = access->index->info & 1;
  const std::string number = is_signed
                                 ? std::to_string(int64_t(index << unused_bits) >> unused_bits)
                                 : std::to_string(index);
  fail("index", "The index is " + number + ", and the array is " + access->array->name + ".",
       CALLER);
}

EXPORT void WRAP(__stack_chk_fail)() {
  fail("write", "The function that ends there wrote past one of its local arrays.", CALLER);
}

}  // namespace checks
