// The runtime that an instrumented op is linked to.
//
//   accesses.cc    receives each access from the op's code, and passes it to the next two
//   heap.cc        gives tensors and buffers room around them, and checks bounds
//   races.cc       finds two accesses to one byte that nothing orders
//   scheduler.cc   lets threads take turns, and keeps their vector clocks
//   threads.cc     starts and joins the op's own threads
//   waits.cc       stands in for their locks, condition variables and futures
//   openmp.cc      stands in for libgomp, with openmp_loops.cc and openmp_tasks.cc
//   atomics.cc     performs atomic operations
//   allocation.cc  routes the process's allocations to heap.cc
//   session.cc     starts all this, and reports a fault
//
// Only one of the op's threads runs at a time, so none of this needs locks but the heap. Threads
// that other libraries start are "foreign": they run freely, and only their bounds are checked.
#pragma once

#include <pthread.h>
#include <semaphore.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#define EXPORT extern "C" __attribute__((visibility("default")))
// The linker sends the op's calls of each function that is defined like this here.
#define WRAP(name) __wrap_##name
#define CALLER reinterpret_cast<uintptr_t>(__builtin_return_address(0))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)

namespace checks {

using u8 = uint8_t;
using u32 = uint32_t;
using u64 = uint64_t;

// session.cc

// Zero unless an op check has asked for the checks. A setup script may load the library too.
inline int thread_count = 0;
// A measure of the call's cost that is the same on every run. One access is one step.
inline u64 steps = 0, step_limit = ~u64(0);
// Whether the op has started threads or asked for the number of cores, and whether the latter.
inline bool used_threads = false, asked_for_cores = false;

// How many cores the op is told that it has.
inline int cores() {
  used_threads = asked_for_cores = true;
  return thread_count ? thread_count : 1;
}
// Writes the report, and ends the process. `site` and `other_site` are return addresses.
[[noreturn]] void fail(const char* kind, const std::string& detail, uintptr_t site,
                       uintptr_t other_site = 0);
// Zeroed pages that cost nothing until they are touched.
void* reserve(u64 bytes);

// heap.cc

void start_heap();
bool is_on_our_heap(const void* pointer);
// Null if it is too large for this heap.
void* allocate(u64 size, u64 alignment, bool is_tensor);
void deallocate(void* pointer);
u64 size_of(const void* pointer);
inline void check_bounds(uintptr_t address, u64 size, bool writes, uintptr_t site);
// "byte 40 of a tensor of 64 bytes"
std::string describe_address(uintptr_t address);

// allocation.cc

void redirect_allocations();

// scheduler.cc

// For each thread, the last of its periods that is known to have come before.
using Clock = std::vector<u32>;
using Condition = std::function<bool()>;

struct Thread {
  u32 id = 0;
  Clock clock;
  // What its last release fence published, and what its next acquire fence will learn.
  Clock before_fence, after_fence;
  pthread_t handle{};
  sem_t turn;
  std::function<void*()> body;
  const Condition* awaited = nullptr;
  bool has_deadline = false, is_finished = false, is_detached = false;
  u32 synchronisations = 0;
};

// How many threads besides the first are at work, or have not been joined. At 0, nothing can race.
inline int other_threads = 0;
// The thread whose turn it is.
inline Thread* running = nullptr;
inline std::atomic<pthread_t> running_handle{};
inline std::atomic<bool> saw_foreign_thread{false};

void start_scheduler();
void reset_scheduler();
// Null on a foreign thread.
inline Thread* current() {
  return pthread_equal(pthread_self(), running_handle) ? running : nullptr;
}
inline Thread* current_or_foreign() {
  if (!current()) saw_foreign_thread = true;
  return current();
}
void spawn(std::function<void*()> body, const pthread_attr_t* attributes, pthread_t* handle);
Thread* find_thread(pthread_t handle);
void retire(Thread& thread);
void yield();
// Yields often enough that threads which take work from one queue each get some.
void synchronised();
// Lets the others run until `condition` holds. Any thread may evaluate it.
void wait_until(const Condition& condition, bool has_deadline = false);

void merge(Clock& into, const Clock& from);
// Whatever a thread did before a release comes before what another does after the acquire.
void release(Clock& clock);
void acquire(const Clock& clock);
// The clock of a lock or an atomic variable: to release into, and to acquire from.
Clock& clock_at(const volatile void* address);
const Clock& released_at(const volatile void* address);
// A lock that is known by its address alone. It orders nothing by itself.
bool try_hold(const void* address);
void hold(const void* address);
void let_go(const void* address);

struct Barrier {
  u32 size, arrived = 0, round = 0;
  Clock gathered, passed;

  // `pass_time` must return once its argument holds. Returns whether this thread came last.
  bool wait(const std::function<void(const Condition&)>& pass_time);
};

// races.cc

enum Manner : u8 { PLAIN = 0, ATOMIC = 1, COMPARE_EXCHANGE = 3 };

void start_races();
void reset_races();
void record_read(uintptr_t address, u64 size, uintptr_t site, Manner manner = PLAIN);
// `other` has the bytes that the write replaced, or will store. Null if they are not known.
void record_write(uintptr_t address, u64 size, uintptr_t site, const void* other,
                  Manner manner = PLAIN);
// For memory that will be used for something else.
void forget(const void* pointer, u64 size);

// accesses.cc

// Records the last write, whose value was not known when it was announced.
inline void settle_write();

}  // namespace checks
