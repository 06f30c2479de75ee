// Records which blocks ran and what comparisons compared, for opparity/coverage/trace.py.
//
// Translated kernels share it with the hooks of instrumented host code.
#pragma once

#include "abi.h"

namespace sim {

enum Outcome : u64 { LESS = 1, EQUAL = 2, GREATER = 4, RAN = 8, FLOAT = 16 };

// A block that ran, or a comparison with the operands that came closest to each other.
struct Record {
  u64 site;
  u64 outcomes;
  f64 left, right;
  const u64* cases;  // Of a switch: their number, their width, and then their values.
};

// Only a change of a record takes it, and those soon stop.
struct RecordLock {
  static inline bool held;
  RecordLock() {
    while (__atomic_test_and_set(&held, __ATOMIC_ACQUIRE)) {
    }
  }
  ~RecordLock() { __atomic_clear(&held, __ATOMIC_RELEASE); }
};

SIM_INLINE bool is_closer(const Record& record, f64 left, f64 right) {
  const f64 now = __builtin_fabs(left - right), best = __builtin_fabs(record.left - record.right);
  // Ties are broken by value, so that the order of threads does not matter.
  return now < best || (now == best && left < record.left);
}

template <class T>
SIM_INLINE void record_comparison(Record& record, T left, T right) {
  const u64 outcome = left < right ? LESS : left > right ? GREATER : left == right ? EQUAL : 0;
  const u64 seen = record.outcomes & ~FLOAT;
  // Once it has had two outcomes, as a loop's test has, the operands no longer matter.
  if (!outcome || (seen & outcome && (seen != outcome || !is_closer(record, left, right)))) return;
  RecordLock lock;
  if (!record.outcomes || is_closer(record, left, right)) record.left = left, record.right = right;
  record.outcomes |= outcome | (T(0.5) ? FLOAT : 0);
}

// The marks and comparisons of one kernel.
template <u32 kSites>
struct KernelCoverage {
  bool reached[kSites];
  Record records[kSites];

  // Reading first keeps the cache line shared among the host's threads.
  SIM_INLINE void reach(u32 site) {
    if (!SIM_LIKELY(reached[site])) reached[site] = true;
  }

  template <class T>
  __attribute__((noinline)) void compare(u32 site, T left, T right) {
    record_comparison(records[site], left, right);
  }

  u32 take(Record* taken, u32 capacity) {
    u32 count = 0;
    for (u32 site = 0; site < kSites; site++) {
      Record record = records[site];
      record.site = site;
      if (reached[site]) record.outcomes = RAN;
      if (record.outcomes && count < capacity) taken[count++] = record;
      reached[site] = false;
      records[site] = {};
    }
    return count;
  }
};

// Comparisons are recorded in a grid's first and last block. The others would add little but time.
SIM_INLINE bool records_comparisons(const Block& block) {
  const u32 *at = block.ctaid, *size = block.nctaid;
  return (at[0] | at[1] | at[2]) == 0 ||
         (at[0] + 1 == size[0] && at[1] + 1 == size[1] && at[2] + 1 == size[2]);
}

}  // namespace sim
