// Stands in for libgomp's parallel regions, barriers and locks, and for the omp_ functions.
#include "openmp.h"

#include <algorithm>
#include <mutex>
#include <utility>

namespace checks {
namespace {

// A thread of the pool. It keeps its place, as `threadprivate` variables need.
struct Worker {
  std::function<void()> job;
  bool is_busy = false;
};

auto& workers = *new std::deque<Worker>;
thread_local Member* innermost = nullptr;

Worker& idle_worker() {
  for (Worker& worker : workers) {
    if (!worker.is_busy) return worker;
  }
  Worker& worker = workers.emplace_back();
  const auto serve = [&worker]() -> void* {
    for (;;) {
      wait_until([&] { return worker.is_busy; });
      worker.job();
      worker.is_busy = false;
    }
  };
  pthread_t handle;
  spawn(serve, nullptr, &handle);
  return worker;
}

void take_part(Member own, const std::function<void()>& body) {
  Task task;
  own.task = &task;
  Member* outer = std::exchange(innermost, &own);
  body();
  await_children();
  Team& team = *own.team;
  ++team.finished;
  if (team.has_tasks) run_tasks_until([&] { return team.finished == team.size(); });
  innermost = outer;
}

// Foreign threads run freely, and so need a real lock.
std::recursive_mutex foreign_lock;

void enter(const void* lock) {
  if (!current_or_foreign()) return foreign_lock.lock();
  hold(lock);
  acquire(released_at(lock));
}

bool try_enter(const void* lock) {
  if (!current_or_foreign()) return foreign_lock.try_lock();
  const bool is_held = try_hold(lock);
  is_held ? acquire(released_at(lock)) : yield();
  return is_held;
}

void leave(const void* lock) {
  if (!current()) return foreign_lock.unlock();
  release(clock_at(lock));
  let_go(lock);
  synchronised();
}

// It has the size of omp_nest_lock_t.
struct NestLock {
  int depth;
  const void* owner;
};

const char unnamed_section = 0, atomic_section = 0;

}  // namespace

Member& member() {
  thread_local Team alone;
  thread_local Member outside{&alone};
  return innermost ? *innermost : outside;
}

void run_region(const std::function<void()>& body, unsigned threads) {
  const Member& outer = member();
  Team team;
  if (current_or_foreign() && outer.active_level < outer.settings.active_levels) {
    team.barrier.size = threads                  ? threads
                        : outer.settings.threads ? outer.settings.threads
                                                 : cores();
  }
  Member own{&team, 0, outer.level + 1, outer.active_level + (team.size() > 1), outer.settings};
  if (team.size() == 1) return take_part(own, body);
  used_threads = true;
  for (Member other = own; ++other.number < team.size();) {
    Worker& worker = idle_worker();
    worker.is_busy = true;
    worker.job = [other, &team, &body] {
      acquire(team.started);
      take_part(other, body);
      release(team.ended);
      ++team.left;
    };
  }
  release(team.started);
  ++other_threads;
  take_part(own, body);
  run_tasks_until([&] { return team.left == team.size() - 1; });
  acquire(team.ended);
  --other_threads;
}

void team_barrier() {
  if (member().team->size() == 1) return;
  await_children();
  member().team->barrier.wait(run_tasks_until);
}

EXPORT void WRAP(GOMP_parallel)(void (*body)(void*), void* data, unsigned threads, unsigned) {
  run_region([=] { body(data); }, threads);
}

EXPORT void WRAP(GOMP_barrier)() { team_barrier(); }
EXPORT void WRAP(GOMP_critical_start)() { enter(&unnamed_section); }
EXPORT void WRAP(GOMP_critical_end)() { leave(&unnamed_section); }
EXPORT void WRAP(GOMP_critical_name_start)(void** name) { enter(name); }
EXPORT void WRAP(GOMP_critical_name_end)(void** name) { leave(name); }
EXPORT void WRAP(GOMP_atomic_start)() { enter(&atomic_section); }
EXPORT void WRAP(GOMP_atomic_end)() { leave(&atomic_section); }

EXPORT bool WRAP(GOMP_single_start)() {
  Member& own = member();
  const bool is_first = own.singles++ == own.team->singles;
  own.team->singles += is_first;
  return is_first;
}

EXPORT void* WRAP(GOMP_single_copy_start)() {
  if (WRAP(GOMP_single_start)()) return nullptr;
  team_barrier();
  return member().team->copied;
}

EXPORT void WRAP(GOMP_single_copy_end)(void* data) {
  member().team->copied = data;
  team_barrier();
}

// Cancellation is off, as it is without OMP_CANCELLATION.
EXPORT bool WRAP(GOMP_cancel)(int, bool) { return false; }
EXPORT bool WRAP(GOMP_cancellation_point)(int) { return false; }
EXPORT bool WRAP(GOMP_barrier_cancel)() { return team_barrier(), false; }

EXPORT int WRAP(omp_get_thread_num)() { return member().number; }
EXPORT int WRAP(omp_get_num_threads)() { return member().team->size(); }
EXPORT int WRAP(omp_get_num_procs)() { return cores(); }
EXPORT int WRAP(omp_in_parallel)() { return member().active_level > 0; }
EXPORT int WRAP(omp_get_level)() { return member().level; }
EXPORT int WRAP(omp_get_active_level)() { return member().active_level; }
EXPORT void WRAP(omp_set_num_threads)(int count) { member().settings.threads = std::max(count, 1); }
EXPORT int WRAP(omp_get_max_threads)() {
  return member().settings.threads ? member().settings.threads : cores();
}
EXPORT void WRAP(omp_set_nested)(int is_on) { member().settings.active_levels = is_on ? 255 : 1; }
EXPORT int WRAP(omp_get_nested)() { return member().settings.active_levels > 1; }
EXPORT void WRAP(omp_set_max_active_levels)(int count) { member().settings.active_levels = count; }
EXPORT int WRAP(omp_get_max_active_levels)() { return member().settings.active_levels; }

EXPORT void WRAP(omp_init_lock)(void*) {}
EXPORT void WRAP(omp_destroy_lock)(void*) {}
EXPORT void WRAP(omp_set_lock)(void* lock) { enter(lock); }
EXPORT void WRAP(omp_unset_lock)(void* lock) { leave(lock); }
EXPORT int WRAP(omp_test_lock)(void* lock) { return try_enter(lock); }

EXPORT void WRAP(omp_init_nest_lock)(NestLock* lock) { *lock = {}; }
EXPORT void WRAP(omp_destroy_nest_lock)(NestLock*) {}
EXPORT void WRAP(omp_set_nest_lock)(NestLock* lock) {
  if (lock->owner != &innermost) enter(lock);
  *lock = {lock->depth + 1, &innermost};
}
EXPORT int WRAP(omp_test_nest_lock)(NestLock* lock) {
  if (lock->owner != &innermost && !try_enter(lock)) return 0;
  *lock = {lock->depth + 1, &innermost};
  return lock->depth;
}
EXPORT void WRAP(omp_unset_nest_lock)(NestLock* lock) {
  if (--lock->depth) return;
  lock->owner = nullptr;
  leave(lock);
}

}  // namespace checks
