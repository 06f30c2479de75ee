// Stands in for libgomp's tasks.
//
// A task ends only after its children, so one kind of wait serves `taskwait` and `taskgroup`.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <utility>

#include "openmp.h"

namespace checks {
namespace {

// As in libgomp.
constexpr unsigned FINAL = 1 << 1, DEPENDS = 1 << 3, UP = 1 << 8, GRAINSIZE = 1 << 9, IF = 1 << 10,
                   NO_GROUP = 1 << 11;

using Body = void (*)(void*);
using Copy = void (*)(void*, void*);

void run_task(Task& task) {
  Task* outer = std::exchange(member().task, &task);
  task.body();
  await_children();
  member().task = outer;
}

void run_queued(std::deque<Task*>::iterator place) {
  const std::unique_ptr<Task> task(*place);
  member().team->tasks.erase(place);
  synchronised();
  acquire(task->created);
  run_task(*task);
  release(task->parent->children);
  --task->parent->unfinished_children;
}

std::shared_ptr<void> copy_arguments(void* data, Copy copy, long size, long alignment) {
  std::shared_ptr<void> own(aligned_alloc(alignment, (size / alignment + 1) * alignment),
                            WRAP(free));
  copy ? copy(own.get(), data) : void(memcpy(own.get(), data, size));
  return own;
}

void add_task(Body body, const std::shared_ptr<void>& arguments, bool may_wait) {
  const Member& own = member();
  auto task = std::make_unique<Task>(Task{own.task, [=] { body(arguments.get()); }});
  if (!may_wait || own.team->size() == 1) return run_task(*task);
  release(task->created);
  ++own.task->unfinished_children;
  own.team->has_tasks = true;
  own.team->tasks.push_back(task.release());
}

template <class Index>
void add_loop_tasks(Body body, void* data, Copy copy, long size, long alignment, unsigned flags,
                    u64 count, Index start, Index end, Index step) {
  const u64 iterations = count_iterations(flags & UP, start, end, step);
  if (flags & GRAINSIZE) count = std::max<u64>(iterations / std::max<u64>(count, 1), 1);
  count = std::min(count ? count : member().team->size(), iterations);
  for (u64 i = 0; i < count; ++i) {
    const auto arguments = copy_arguments(data, copy, size, alignment);
    Index* bounds = static_cast<Index*>(arguments.get());
    bounds[0] = start + iterations * i / count * step;
    bounds[1] = start + iterations * (i + 1) / count * step;
    add_task(body, arguments, flags & IF);
  }
  if (!(flags & NO_GROUP)) await_children();
}

}  // namespace

void run_tasks_until(const Condition& condition) {
  auto& tasks = member().team->tasks;
  for (;;) {
    wait_until([&] { return condition() || !tasks.empty(); });
    if (condition()) return;
    run_queued(tasks.begin());
  }
}

void await_children() {
  if (member().team->size() == 1) return;
  Task& task = *member().task;
  auto& tasks = member().team->tasks;
  const auto is_child = [&](const Task* other) { return other->parent == &task; };
  while (task.unfinished_children) {
    if (const auto child = std::find_if(tasks.begin(), tasks.end(), is_child);
        child != tasks.end()) {
      run_queued(child);
    } else {
      wait_until([&] { return !task.unfinished_children; });
    }
  }
  acquire(task.children);
}

// A task with dependences runs at once, and so after all those that it can depend on.
EXPORT void WRAP(GOMP_task)(Body body, void* data, Copy copy, long size, long alignment,
                            bool may_wait, unsigned flags) {
  add_task(body, copy_arguments(data, copy, size, alignment),
           may_wait && !(flags & (DEPENDS | FINAL)));
}

#define DEFINE_TASKLOOP(name, Index)                                                           \
  EXPORT void WRAP(name)(Body body, void* data, Copy copy, long size, long alignment,          \
                         unsigned flags, u64 count, int, Index start, Index end, Index step) { \
    add_loop_tasks(body, data, copy, size, alignment, flags, count, start, end, step);         \
  }
DEFINE_TASKLOOP(GOMP_taskloop, long)
DEFINE_TASKLOOP(GOMP_taskloop_ull, u64)

EXPORT void WRAP(GOMP_taskwait)() { await_children(); }
EXPORT void WRAP(GOMP_taskyield)() {}
EXPORT void WRAP(GOMP_taskgroup_start)() {}
EXPORT void WRAP(GOMP_taskgroup_end)() { await_children(); }

}  // namespace checks
