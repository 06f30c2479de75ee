// Runs the op's threads one at a time, in a fixed order, so that every run is the same.
//
// They are real threads, and so have their own stacks and thread-local variables.
#include <link.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <unordered_map>
#include <unordered_set>

#include "runtime.h"

namespace checks {
namespace {

// Locks order the threads that take turns at them, and so can hide a race. Threads therefore stay
// abreast at first. Later that would only cost time.
constexpr u32 SYNCHRONISATIONS_ABREAST = 12, SYNCHRONISATIONS_PER_TURN = 512;
constexpr u64 STEPS_TO_SWITCH = 1500, STEPS_TO_SPAWN = 15'000, MAX_THREADS = 2048;
constexpr int IDLE_MICROSECONDS = 100;

// None is destroyed at exit, when threads may still be waiting.
auto& threads = *new std::vector<Thread*>;
auto& retired = *new std::vector<Thread*>;
auto& clocks = *new std::unordered_map<const volatile void*, Clock>;
auto& held = *new std::unordered_set<const void*>;
pthread_key_t ending;
// The first thread reports it, since its stack has the op's call.
bool is_deadlocked = false;

void await_turn(Thread& thread) {
  while (sem_wait(&thread.turn)) continue;
}

Thread& next_after(const Thread& thread) {
  for (;;) {
    bool may_wake = saw_foreign_thread;
    for (u64 step = 1; step <= threads.size(); ++step) {
      Thread& next = *threads[(thread.id + step) % threads.size()];
      if (next.is_finished) continue;
      if (!next.awaited || (*next.awaited)()) return next;
      may_wake |= next.has_deadline;
    }
    if (!may_wake) {
      is_deadlocked = true;
      return *threads[0];
    }
    usleep(IDLE_MICROSECONDS);
  }
}

void pass_turn(Thread& thread) {
  settle_write();
  Thread& next = next_after(thread);
  if (&next == &thread) return;
  steps += STEPS_TO_SWITCH;
  const bool goes_on = !thread.is_finished;
  running = &next;
  running_handle = next.handle;
  sem_post(&next.turn);
  if (goes_on) await_turn(thread);
}

// The next thread may be given the same stack and thread-local storage.
void forget_own_memory() {
  pthread_attr_t attributes;
  void* stack;
  size_t size;
  if (!pthread_getattr_np(pthread_self(), &attributes)) {
    pthread_attr_getstack(&attributes, &stack, &size);
    forget(stack, size);
    pthread_attr_destroy(&attributes);
  }
  const auto visit = [](dl_phdr_info* library, size_t, void*) {
    for (int i = 0; library->dlpi_tls_data && i < library->dlpi_phnum; ++i) {
      const auto& part = library->dlpi_phdr[i];
      if (part.p_type == PT_TLS) forget(library->dlpi_tls_data, part.p_memsz);
    }
    return 0;
  };
  dl_iterate_phdr(visit, nullptr);
}

// Runs after the destructors of the thread's own variables, however it ends.
void finish(void* argument) {
  Thread& thread = *static_cast<Thread*>(argument);
  thread.body = nullptr;
  forget_own_memory();
  thread.is_finished = true;
  if (thread.is_detached) retire(thread);
  pass_turn(thread);
}

void* run_thread(void* argument) {
  Thread& thread = *static_cast<Thread*>(argument);
  await_turn(thread);
  pthread_setspecific(ending, &thread);
  return thread.body();
}

Thread& add_thread() {
  if (retired.empty()) {
    if (threads.size() == MAX_THREADS) fail("costly", "", 0);
    retired.push_back(threads.emplace_back(new Thread));
    retired.back()->id = threads.size() - 1;
    sem_init(&retired.back()->turn, 0, 0);
  }
  Thread& thread = *retired.back();
  retired.pop_back();
  thread.clock.resize(threads.size());
  // Its periods go on from those of the last thread that had this id.
  const u32 period = thread.clock[thread.id] + 1;
  std::fill(thread.clock.begin(), thread.clock.end(), 0);
  thread.clock[thread.id] = period;
  thread.is_finished = thread.is_detached = false;
  thread.synchronisations = 0;
  return thread;
}

}  // namespace

void start_scheduler() {
  pthread_key_create(&ending, finish);
  running = &add_thread();
  running_handle = running->handle = pthread_self();
}

void reset_scheduler() {
  clocks.clear();
  for (Thread* thread : threads) thread->synchronisations = 0;
}

void spawn(std::function<void*()> body, const pthread_attr_t* attributes, pthread_t* handle) {
  Thread& thread = add_thread();
  thread.body = std::move(body);
  release(thread.clock);
  if (const int error = pthread_create(&thread.handle, attributes, run_thread, &thread)) {
    fail("unchecked", "no more threads could be started (error " + std::to_string(error) + ")", 0);
  }
  int state = PTHREAD_CREATE_JOINABLE;
  if (attributes) pthread_attr_getdetachstate(attributes, &state);
  thread.is_detached = state == PTHREAD_CREATE_DETACHED;
  *handle = thread.handle;
  steps += STEPS_TO_SPAWN;
  used_threads = true;
}

Thread* find_thread(pthread_t handle) {
  const auto has_it = [&](Thread* thread) { return pthread_equal(thread->handle, handle); };
  const auto found = std::find_if(threads.begin(), threads.end(), has_it);
  return found == threads.end() ? nullptr : *found;
}

void retire(Thread& thread) {
  thread.handle = {};
  retired.push_back(&thread);
}

void yield() { pass_turn(*running); }

void synchronised() {
  const u32 count = ++running->synchronisations;
  if (other_threads &&
      (count <= SYNCHRONISATIONS_ABREAST || count % SYNCHRONISATIONS_PER_TURN == 0)) {
    yield();
  }
}

void wait_until(const Condition& condition, bool has_deadline) {
  Thread& thread = *running;
  settle_write();
  if (condition()) return;
  thread.awaited = &condition;
  thread.has_deadline = has_deadline;
  pass_turn(thread);
  if (is_deadlocked) fail("deadlock", "Every thread waits for another.", 0);
  thread.awaited = nullptr;
}

void merge(Clock& into, const Clock& from) {
  if (into.size() < from.size()) into.resize(from.size());
  for (u64 i = 0; i < from.size(); ++i) into[i] = std::max(into[i], from[i]);
}

void release(Clock& clock) {
  settle_write();
  merge(clock, running->clock);
  ++running->clock[running->id];
}

void acquire(const Clock& clock) {
  settle_write();
  merge(running->clock, clock);
}

Clock& clock_at(const volatile void* address) { return clocks[address]; }

const Clock& released_at(const volatile void* address) {
  static const Clock& nothing = *new Clock;
  const auto found = clocks.find(address);
  return found == clocks.end() ? nothing : found->second;
}

bool try_hold(const void* address) { return held.insert(address).second; }

void hold(const void* address) {
  while (!try_hold(address)) wait_until([&] { return !held.count(address); });
}

void let_go(const void* address) { held.erase(address); }

bool Barrier::wait(const std::function<void(const Condition&)>& pass_time) {
  release(gathered);
  const bool is_last = ++arrived == size;
  if (is_last) {
    passed = gathered;
    arrived = 0;
    ++round;
  } else {
    pass_time([this, mine = round] { return round != mine; });
  }
  acquire(passed);
  return is_last;
}

}  // namespace checks
