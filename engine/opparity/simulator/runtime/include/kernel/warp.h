// Shuffles, votes, matches and reductions, each built on one exchange between a warp's lanes.
#pragma once

#include "abi.h"

namespace sim {

enum ShuffleMode { SHUFFLE_UP, SHUFFLE_DOWN, SHUFFLE_BFLY, SHUFFLE_IDX };

struct Shuffled {
  u32 value;
  bool in_range;
};

template <ShuffleMode mode>
static inline Shuffled shuffle(Thread* thread, u32 value, u32 operand, u32 control, u32 mask,
                               u32 site) {
  s32 lane = thread->lane, step = operand & 31, segment = control >> 8 & 31;
  s32 limit = (lane & segment) | (control & 31 & ~segment);
  s32 source = mode == SHUFFLE_UP     ? lane - step
               : mode == SHUFFLE_DOWN ? lane + step
               : mode == SHUFFLE_BFLY ? lane ^ step
                                      : (lane & segment) | (step & ~segment);
  bool in_range = mode == SHUFFLE_UP ? source >= limit : source <= limit;
  if (!in_range) source = lane;
  Exchange offers = services.exchange(thread, SHUFFLE, mask, value, site);
  if (SIM_LIKELY(offers.present >> source & 1)) return {u32(offers.values[source]), in_range};
  services.shuffled_from_absent_lane(thread, site);
  return {UNDEFINED_LANE, in_range};
}

// The lanes that offered `value`.
inline u32 lanes_with(Exchange offers, u64 value) {
  u32 lanes = 0;
  for (u32 lane = 0; lane < WARP_SIZE; lane++) lanes |= u32(offers.values[lane] == value) << lane;
  return lanes & offers.present;
}

template <class T, class Combine>
static inline T reduce_lanes(Thread* thread, T value, u32 mask, u32 site, Combine combine) {
  Exchange offers = services.exchange(thread, REDUCE, mask, u32(value), site);
  for (u32 others = offers.present & ~(1u << thread->lane); others; others &= others - 1) {
    value = combine(value, T(offers.values[__builtin_ctz(others)]));
  }
  return value;
}

}  // namespace sim
