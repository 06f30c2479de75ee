// The functions that `-fsanitize-coverage` makes an op's host code call. Each library has a copy.
#include "kernel/coverage.h"

using namespace sim;

extern "C" const char __ehdr_start[] __attribute__((visibility("hidden")));

namespace {

constexpr u32 CAPACITY = 1 << 16;

// A hash table by site, and the slots that are in use, in the order in which they were filled.
Record table[CAPACITY], overflow;
u16 used[CAPACITY];
u32 count;

__attribute__((noinline)) Record& find_or_add(u64 site) {
  RecordLock lock;
  u16 slot = site;
  while (table[slot].site && table[slot].site != site) slot++;
  if (!table[slot].site) {
    if (count == CAPACITY - 1) return overflow;
    used[count++] = slot;
    table[slot].site = site;
  }
  return table[slot];
}

// A site is the address in the library to which its hook returns.
SIM_INLINE Record& record_at(const void* address) {
  const u64 site = static_cast<const char*>(address) - __ehdr_start;
  Record& record = table[u16(site)];
  return SIM_LIKELY(record.site == site) ? record : find_or_add(site);
}

}  // namespace

#define CALLER record_at(__builtin_return_address(0))
#define COMPARISON(name, Operand, Widened)                         \
  void __sanitizer_cov_trace_##name(Operand left, Operand right) { \
    record_comparison<Widened>(CALLER, left, right);               \
  }

extern "C" {

void __sanitizer_cov_trace_pc() {
  if (Record& record = CALLER; !record.outcomes) record.outcomes = RAN;
}

COMPARISON(cmp1, s8, s64)
COMPARISON(cmp2, s16, s64)
COMPARISON(cmp4, s32, s64)
COMPARISON(cmp8, s64, s64)
COMPARISON(const_cmp1, s8, s64)
COMPARISON(const_cmp2, s16, s64)
COMPARISON(const_cmp4, s32, s64)
COMPARISON(const_cmp8, s64, s64)
COMPARISON(cmpf, f32, f64)
COMPARISON(cmpd, f64, f64)

void __sanitizer_cov_trace_switch(s64 value, const u64* cases) {
  Record& record = CALLER;
  record_comparison<s64>(record, value, 0);
  if (!record.cases) record.cases = cases;
}

// Moves the records since the last call to `taken`, and returns their number.
__attribute__((visibility("default"))) u32 opparity_take_coverage(Record* taken, u32 capacity) {
  RecordLock lock;
  const u32 moved = count < capacity ? count : capacity;
  for (u32 i = 0; i < count; i++) {
    if (i < moved) taken[i] = table[used[i]];
    table[used[i]] = {};
  }
  count = 0;
  return moved;
}

}  // extern "C"
