// The integer instructions that C++ has no operator for, or whose edge cases it leaves undefined.
#pragma once

#include "floats.h"

namespace sim {

template <class T>
constexpr u32 WIDTH = 8 * sizeof(T);

template <class T>
SIM_INLINE T lesser(T a, T b) {
  return a < b ? a : b;
}

template <class T>
SIM_INLINE T greater(T a, T b) {
  return a > b ? a : b;
}

template <class To>
SIM_INLINE To clamp_to(s128 x) {
  return To(greater<s128>(Limits<To>::LOWEST, lesser<s128>(Limits<To>::HIGHEST, x)));
}

// A GPU does not trap on a zero divisor. The result is unspecified.
template <class T>
SIM_INLINE T divide(T a, T b) {
  if (b == 0) return T(-1);
  return Limits<T>::SIGNED && b == T(-1) ? T(0 - u64(a)) : T(a / b);
}

template <class T>
SIM_INLINE T remainder_of(T a, T b) {
  if (b == 0) return T(-1);
  return Limits<T>::SIGNED && b == T(-1) ? 0 : T(a % b);
}

template <class T>
SIM_INLINE T multiply_high(T a, T b) {
  if constexpr (sizeof(T) == 8)
    return T(u128(a) * u128(b) >> 64);
  else
    return T(u64(a) * u64(b) >> WIDTH<T>);
}

// The 48-bit product of two 24-bit numbers.
template <class T>
SIM_INLINE s64 multiply_24(T a, T b) {
  return s64(T(u32(a) << 8) >> 8) * s64(T(u32(b) << 8) >> 8);
}

template <class T>
SIM_INLINE T shift_left(T a, u32 count) {
  return count >= WIDTH<T> ? 0 : T(u64(a) << count);
}

template <class T>
SIM_INLINE T shift_right(T a, u32 count) {
  if (count < WIDTH<T>) return a >> count;
  return a < 0 ? T(-1) : 0;
}

template <class T>
SIM_INLINE u32 leading_zeros(T a) {
  return a ? __builtin_clzl(a) - (64 - WIDTH<T>) : WIDTH<T>;
}

// The position of the highest bit that differs from the sign.
template <class T>
SIM_INLINE u32 find_highest_bit(T a, bool as_shift) {
  u64 bits = a < 0 ? T(~a) : a;
  if (!bits) return ~0u;
  u32 position = 63 - __builtin_clzl(bits);
  return as_shift ? WIDTH<T> - 1 - position : position;
}

// The position of the `offset`th set bit, counted from `base` in the direction of its sign.
inline u32 find_nth_bit(u32 mask, u32 base, s32 offset) {
  if (offset == 0) return base < 32 && mask >> base & 1 ? base : ~0u;
  s32 step = offset > 0 ? 1 : -1;
  for (u32 position = base; position < 32; position += step) {
    if (mask >> position & 1 && (offset -= step) == 0) return position;
  }
  return ~0u;
}

template <class T>
inline T reverse_bits(T a) {
  u64 x = __builtin_bswap64(a);
  x = (x & 0x0F0F0F0F0F0F0F0Ful) << 4 | (x >> 4 & 0x0F0F0F0F0F0F0F0Ful);
  x = (x & 0x3333333333333333ul) << 2 | (x >> 2 & 0x3333333333333333ul);
  x = (x & 0x5555555555555555ul) << 1 | (x >> 1 & 0x5555555555555555ul);
  return T(x >> (64 - WIDTH<T>));
}

SIM_INLINE u64 low_bits(u32 count) { return count >= 64 ? ~0ul : (1ul << count) - 1; }

template <class T>
SIM_INLINE T extract_field(T a, u32 start, u32 length) {
  start &= 0xFF;
  length &= 0xFF;
  if (length == 0) return 0;
  u64 field = u64(shift_right(a, start)) & low_bits(length);
  bool negative = Limits<T>::SIGNED && shift_right(a, start + length - 1) & 1;
  return T(negative ? field | ~low_bits(length) : field);
}

template <class T>
SIM_INLINE T insert_field(T field, T into, u32 start, u32 length) {
  T mask = shift_left(T(low_bits(length & 0xFF)), start & 0xFF);
  return (into & ~mask) | (shift_left(field, start & 0xFF) & mask);
}

SIM_INLINE u32 permute_bytes(u32 a, u32 b, u32 selectors) {
  u64 bytes = u64(b) << 32 | a;
  u32 result = 0;
#pragma GCC unroll 4
  for (u32 i = 0; i < 4; i++) {
    u32 selector = selectors >> 4 * i;
    u8 byte = bytes >> 8 * (selector & 7);
    result |= u32(selector & 8 ? u8(s8(byte) >> 7) : byte) << 8 * i;
  }
  return result;
}

SIM_INLINE u32 truth_table(u32 a, u32 b, u32 c, u32 table) {
  u32 result = 0;
#pragma GCC unroll 8
  for (u32 row = 0; row < 8; row++) {
    if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  }
  return result;
}

// The dot product of the parts of `a`, each an A, with as many parts of `b`.
template <class A, class B>
SIM_INLINE u32 dot_product(u32 a, u32 b, u32 sum) {
  for (u32 i = 0; i < 4 / sizeof(A); i++) sum += A(a >> i * WIDTH<A>) * B(b >> i * WIDTH<B>);
  return sum;
}

}  // namespace sim
