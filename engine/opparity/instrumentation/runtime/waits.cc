// Stands in for the locks and waits of pthreads, and of C++'s thread library.
//
// A thread must never block in the kernel while it has the turn. So each wait is made here, and
// the real function is called only once it cannot block.
#include <cxxabi.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "runtime.h"

namespace checks {
namespace {

constexpr int64_t BILLION = 1'000'000'000;

// When a wait gives up. Without a `time`, it never does.
struct Deadline {
  const timespec* time = nullptr;
  clockid_t clock = CLOCK_REALTIME;

  bool has_passed() const {
    timespec now;
    return time && !clock_gettime(clock, &now) &&
           std::tie(now.tv_sec, now.tv_nsec) >= std::tie(time->tv_sec, time->tv_nsec);
  }
};

timespec from_now(const timespec& duration) {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  const int64_t nanoseconds = now.tv_nsec + duration.tv_nsec;
  return {now.tv_sec + duration.tv_sec + nanoseconds / BILLION, nanoseconds % BILLION};
}

// Returns whether the condition came to hold in time.
bool wait_for(const Condition& condition, const Deadline& deadline) {
  const Condition is_over = [&] { return condition() || deadline.has_passed(); };
  if (!current_or_foreign()) {
    while (!is_over()) usleep(50);
  } else if (deadline.has_passed()) {
    yield();
  } else {
    wait_until(is_over, deadline.time);
  }
  return condition();
}

// Locks

std::atomic<u64> unlocks{0};
auto& write_locked = *new std::set<const void*>;

int locked(const volatile void* lock, int error) {
  if (current_or_foreign() && !error) acquire(released_at(lock));
  return error;
}

template <class Attempt>
int retry(Attempt attempt, const Deadline& deadline = {}) {
  for (;;) {
    const u64 seen = unlocks;
    if (const int error = attempt(); error != EBUSY) return error;
    if (!wait_for([&] { return unlocks != seen; }, deadline)) return ETIMEDOUT;
  }
}

// A thread that spins on a lock must let its holder run.
int tried(int error) {
  if (error && current()) yield();
  return error;
}

template <class Unlock>
int unlock(const volatile void* lock, Unlock really) {
  const bool is_ours = current_or_foreign();
  if (is_ours && other_threads) release(clock_at(lock));
  const int error = really();
  ++unlocks;
  if (is_ours) synchronised();
  return error;
}

int try_mutex(pthread_mutex_t* mutex) { return locked(mutex, pthread_mutex_trylock(mutex)); }
int try_spin(pthread_spinlock_t* lock) { return locked(lock, pthread_spin_trylock(lock)); }
int try_read(pthread_rwlock_t* lock) { return locked(lock, pthread_rwlock_tryrdlock(lock)); }
int try_semaphore(sem_t* count) { return locked(count, sem_trywait(count) ? EBUSY : 0); }

// Readers do not wait for each other, so they have a clock of their own.
const void* readers_of(pthread_rwlock_t* lock) { return reinterpret_cast<char*>(lock) + 1; }

int try_write(pthread_rwlock_t* lock) {
  const int error = locked(readers_of(lock), locked(lock, pthread_rwlock_trywrlock(lock)));
  if (!error && current()) write_locked.insert(lock);
  return error;
}

int as_errno(int error) { return error ? (errno = error, -1) : 0; }

// Condition variables. A signal wakes every waiter, as the standards allow.

std::atomic<u64>& signals_of(const void* variable) {
  static std::atomic<u64> counts[1021];
  return counts[reinterpret_cast<uintptr_t>(variable) % std::size(counts)];
}

int await_signal(const void* variable, pthread_mutex_t* mutex, const Deadline& deadline = {}) {
  const u64 seen = signals_of(variable);
  unlock(mutex, [&] { return pthread_mutex_unlock(mutex); });
  const bool was_signalled = wait_for([&] { return signals_of(variable) != seen; }, deadline);
  retry([&] { return try_mutex(mutex); });
  return was_signalled ? 0 : ETIMEDOUT;
}

int send_signal(const void* variable) {
  ++signals_of(variable);
  return 0;
}

bool await_change(const u32* word, u32 value, const Deadline& deadline) {
  return wait_for([&] { return __atomic_load_n(word, __ATOMIC_SEQ_CST) != value; }, deadline);
}

auto& barriers = *new std::map<const void*, Barrier>;

}  // namespace

#define DEFINE_LOCK(Lock, attempt, lock_it, try_it) \
  EXPORT int WRAP(lock_it)(Lock * lock) {           \
    return retry([&] { return attempt(lock); });    \
  }                                                 \
  EXPORT int WRAP(try_it)(Lock * lock) { return tried(attempt(lock)); }
#define DEFINE_TIMED_LOCK(Lock, attempt, timed, by_clock)                         \
  EXPORT int WRAP(by_clock)(Lock * lock, clockid_t clock, const timespec* time) { \
    return retry([&] { return attempt(lock); }, {time, clock});                   \
  }                                                                               \
  EXPORT int WRAP(timed)(Lock * lock, const timespec* time) {                     \
    return WRAP(by_clock)(lock, CLOCK_REALTIME, time);                            \
  }
DEFINE_LOCK(pthread_mutex_t, try_mutex, pthread_mutex_lock, pthread_mutex_trylock)
DEFINE_LOCK(pthread_spinlock_t, try_spin, pthread_spin_lock, pthread_spin_trylock)
DEFINE_LOCK(pthread_rwlock_t, try_read, pthread_rwlock_rdlock, pthread_rwlock_tryrdlock)
DEFINE_LOCK(pthread_rwlock_t, try_write, pthread_rwlock_wrlock, pthread_rwlock_trywrlock)
DEFINE_TIMED_LOCK(pthread_mutex_t, try_mutex, pthread_mutex_timedlock, pthread_mutex_clocklock)
DEFINE_TIMED_LOCK(pthread_rwlock_t, try_read, pthread_rwlock_timedrdlock,
                  pthread_rwlock_clockrdlock)
DEFINE_TIMED_LOCK(pthread_rwlock_t, try_write, pthread_rwlock_timedwrlock,
                  pthread_rwlock_clockwrlock)

EXPORT int WRAP(pthread_mutex_unlock)(pthread_mutex_t* mutex) {
  return unlock(mutex, [&] { return pthread_mutex_unlock(mutex); });
}

EXPORT int WRAP(pthread_spin_unlock)(pthread_spinlock_t* lock) {
  return unlock(lock, [&] { return pthread_spin_unlock(lock); });
}

EXPORT int WRAP(pthread_rwlock_unlock)(pthread_rwlock_t* lock) {
  const bool wrote = current() && write_locked.erase(lock);
  return unlock(wrote ? lock : readers_of(lock), [&] { return pthread_rwlock_unlock(lock); });
}

EXPORT int WRAP(sem_timedwait)(sem_t* count, const timespec* time) {
  return as_errno(retry([&] { return try_semaphore(count); }, {time}));
}
EXPORT int WRAP(sem_wait)(sem_t* count) { return WRAP(sem_timedwait)(count, nullptr); }
EXPORT int WRAP(sem_trywait)(sem_t* count) {
  return as_errno(tried(try_semaphore(count)) ? EAGAIN : 0);
}
EXPORT int WRAP(sem_post)(sem_t* count) {
  return unlock(count, [&] { return sem_post(count); });
}

EXPORT int WRAP(pthread_cond_clockwait)(void* variable, pthread_mutex_t* mutex, clockid_t clock,
                                        const timespec* time) {
  return await_signal(variable, mutex, {time, clock});
}
EXPORT int WRAP(pthread_cond_timedwait)(void* variable, pthread_mutex_t* mutex,
                                        const timespec* time) {
  return await_signal(variable, mutex, {time});
}
EXPORT int WRAP(pthread_cond_wait)(void* variable, pthread_mutex_t* mutex) {
  return await_signal(variable, mutex);
}
EXPORT void WRAP(_ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE)(
    void* variable, std::unique_lock<std::mutex>& lock) {
  await_signal(variable, lock.mutex()->native_handle());
}
EXPORT int WRAP(pthread_cond_signal)(void* variable) { return send_signal(variable); }
EXPORT int WRAP(pthread_cond_broadcast)(void* variable) { return send_signal(variable); }
EXPORT void WRAP(_ZNSt18condition_variable10notify_oneEv)(void* variable) { send_signal(variable); }
EXPORT void WRAP(_ZNSt18condition_variable10notify_allEv)(void* variable) { send_signal(variable); }

EXPORT int WRAP(pthread_barrier_init)(pthread_barrier_t* barrier,
                                      const pthread_barrierattr_t* attributes, unsigned size) {
  if (current()) barriers[barrier] = {size};
  return pthread_barrier_init(barrier, attributes, size);
}

EXPORT int WRAP(pthread_barrier_wait)(pthread_barrier_t* handle) {
  if (!current_or_foreign()) return pthread_barrier_wait(handle);
  const bool is_last = barriers.at(handle).wait([](const Condition& open) { wait_until(open); });
  return is_last ? PTHREAD_BARRIER_SERIAL_THREAD : 0;
}

// How std::future waits. The atomics around it do the ordering.
#define DEFINE_FUTEX_WAIT(name, clock)                                                          \
  EXPORT bool WRAP(name)(void*, u32* word, u32 value, bool is_timed, long seconds, long rest) { \
    const timespec time{seconds, rest};                                                         \
    return await_change(word, value, {is_timed ? &time : nullptr, clock});                      \
  }
DEFINE_FUTEX_WAIT(
    _ZNSt28__atomic_futex_unsigned_base19_M_futex_wait_untilEPjjbNSt6chrono8durationIlSt5ratioILl1ELl1EEEENS2_IlS3_ILl1ELl1000000000EEEE,
    CLOCK_REALTIME)
DEFINE_FUTEX_WAIT(
    _ZNSt28__atomic_futex_unsigned_base26_M_futex_wait_until_steadyEPjjbNSt6chrono8durationIlSt5ratioILl1ELl1EEEENS2_IlS3_ILl1ELl1000000000EEEE,
    CLOCK_MONOTONIC)

// How C++20's atomics, latches and barriers wait. They look again after any early return.
EXPORT long WRAP(syscall)(long number, long a, long b, long c, long d, long e, long f) {
  const int command = b & FUTEX_CMD_MASK;
  if (number != SYS_futex || (command != FUTEX_WAIT && command != FUTEX_WAIT_BITSET) ||
      !current()) {
    return syscall(number, a, b, c, d, e, f);
  }
  timespec time{};
  if (d) time = *reinterpret_cast<timespec*>(d);
  if (command == FUTEX_WAIT) time = from_now(time);
  const Deadline deadline{d ? &time : nullptr,
                          b & FUTEX_CLOCK_REALTIME ? CLOCK_REALTIME : CLOCK_MONOTONIC};
  return as_errno(await_change(reinterpret_cast<u32*>(a), c, deadline) ? 0 : ETIMEDOUT);
}

EXPORT int WRAP(nanosleep)(const timespec* duration, timespec*) {
  const timespec time = from_now(*duration);
  return wait_for([] { return false; }, {&time, CLOCK_MONOTONIC});
}

EXPORT int WRAP(usleep)(useconds_t microseconds) {
  const timespec duration{0, microseconds * 1000L};
  return WRAP(nanosleep)(&duration, nullptr);
}

EXPORT int WRAP(sched_yield)() { return current() ? (yield(), 0) : sched_yield(); }

// What runs once: call_once, and the initialiser of a static variable.

EXPORT int WRAP(pthread_once)(pthread_once_t* flag, void (*routine)()) {
  if (!current_or_foreign()) return pthread_once(flag, routine);
  hold(flag);
  // The routine may throw.
  const std::unique_ptr<const void, void (*)(const void*)> holding(flag, let_go);
  acquire(released_at(flag));
  const pthread_once_t before = *flag;
  pthread_once(flag, routine);
  if (*flag != before) release(clock_at(flag));
  return 0;
}

EXPORT int WRAP(__cxa_guard_acquire)(abi::__guard* guard) {
  if (!current_or_foreign()) return abi::__cxa_guard_acquire(guard);
  hold(guard);
  acquire(released_at(guard));
  const int is_first = abi::__cxa_guard_acquire(guard);
  if (!is_first) let_go(guard);
  return is_first;
}

#define DEFINE_GUARD_END(name)                              \
  EXPORT void WRAP(name)(abi::__guard * guard) {            \
    if (current()) release(clock_at(guard)), let_go(guard); \
    abi::name(guard);                                       \
  }
DEFINE_GUARD_END(__cxa_guard_release)
DEFINE_GUARD_END(__cxa_guard_abort)

}  // namespace checks
