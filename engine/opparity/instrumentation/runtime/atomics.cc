// Performs the op's atomic operations, and orders threads as their memory orders say.
#include "runtime.h"

namespace checks {
namespace {

// Hints for lock elision lie above these bits.
constexpr int ORDER_BITS = 7;
constexpr u64 STEPS_OF_AN_ATOMIC = 6;

bool acquires(int order) {
  order &= ORDER_BITS;
  return order != __ATOMIC_RELAXED && order != __ATOMIC_RELEASE;
}

bool releases(int order) { return (order & ORDER_BITS) >= __ATOMIC_RELEASE; }

// One operation. It is recorded when this goes out of scope, after it has been performed.
template <class T>
struct Atomic {
  Atomic(const volatile T* at, int order, bool reads, bool writes, uintptr_t site)
      : at(at), order(order), reads(reads), writes(writes), site(site) {
    if ((steps += STEPS_OF_AN_ATOMIC) >= step_limit) fail("costly", "", 0);
    check_bounds(reinterpret_cast<uintptr_t>(at), sizeof(T), writes, site);
    if (current()) settle_write();
    before = __atomic_load_n(at, __ATOMIC_RELAXED);
  }

  ~Atomic() {
    Thread* thread = current_or_foreign();
    if (!thread || !other_threads) return;
    const auto address = reinterpret_cast<uintptr_t>(at);
    if (reads) merge(acquires(order) ? thread->clock : thread->after_fence, released_at(at));
    if (!writes) {
      record_read(address, sizeof(T), site, ATOMIC);
    } else {
      record_write(address, sizeof(T), site, &before, manner);
      if (releases(order)) {
        release(clock_at(at));
      } else if (!thread->before_fence.empty()) {
        merge(clock_at(at), thread->before_fence);
      }
    }
    synchronised();
  }

  const volatile T* at;
  int order;
  bool reads, writes;
  uintptr_t site;
  Manner manner = ATOMIC;
  T before;
};

template <class T>
bool compare_exchange(volatile T* at, T* expected, T value, int order, int failure_order,
                      uintptr_t site) {
  Atomic<T> operation(at, order, true, true, site);
  operation.manner = COMPARE_EXCHANGE;
  operation.writes =
      __atomic_compare_exchange_n(at, expected, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
  if (!operation.writes) operation.order = failure_order;
  return operation.writes;
}

}  // namespace

#define DEFINE_UPDATE(bits, name, builtin)                                              \
  EXPORT uint##bits##_t __tsan_atomic##bits##_##name(volatile uint##bits##_t* at,       \
                                                     uint##bits##_t value, int order) { \
    const Atomic<uint##bits##_t> operation(at, order, true, true, CALLER);              \
    return builtin(at, value, __ATOMIC_SEQ_CST);                                        \
  }
#define DEFINE_COMPARE_EXCHANGE(bits, name)                                                       \
  EXPORT bool __tsan_atomic##bits##_##name(volatile uint##bits##_t* at, uint##bits##_t* expected, \
                                           uint##bits##_t value, int order, int failure_order) {  \
    return compare_exchange(at, expected, value, order, failure_order, CALLER);                   \
  }
#define DEFINE_ATOMICS(bits)                                                                       \
  EXPORT uint##bits##_t __tsan_atomic##bits##_load(const volatile uint##bits##_t* at, int order) { \
    const Atomic<uint##bits##_t> operation(at, order, true, false, CALLER);                        \
    return __atomic_load_n(at, __ATOMIC_SEQ_CST);                                                  \
  }                                                                                                \
  EXPORT void __tsan_atomic##bits##_store(volatile uint##bits##_t* at, uint##bits##_t value,       \
                                          int order) {                                             \
    const Atomic<uint##bits##_t> operation(at, order, false, true, CALLER);                        \
    __atomic_store_n(at, value, __ATOMIC_SEQ_CST);                                                 \
  }                                                                                                \
  DEFINE_UPDATE(bits, exchange, __atomic_exchange_n)                                               \
  DEFINE_UPDATE(bits, fetch_add, __atomic_fetch_add)                                               \
  DEFINE_UPDATE(bits, fetch_sub, __atomic_fetch_sub)                                               \
  DEFINE_UPDATE(bits, fetch_and, __atomic_fetch_and)                                               \
  DEFINE_UPDATE(bits, fetch_or, __atomic_fetch_or)                                                 \
  DEFINE_UPDATE(bits, fetch_xor, __atomic_fetch_xor)                                               \
  DEFINE_UPDATE(bits, fetch_nand, __atomic_fetch_nand)                                             \
  DEFINE_COMPARE_EXCHANGE(bits, compare_exchange_strong)                                           \
  DEFINE_COMPARE_EXCHANGE(bits, compare_exchange_weak)
DEFINE_ATOMICS(8)
DEFINE_ATOMICS(16)
DEFINE_ATOMICS(32)
DEFINE_ATOMICS(64)

EXPORT void __tsan_atomic_thread_fence(int order) {
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
  Thread* thread = current();
  if (thread && acquires(order)) acquire(thread->after_fence);
  if (thread && releases(order)) release(thread->before_fence);
}

EXPORT void __tsan_atomic_signal_fence(int) {}

}  // namespace checks
