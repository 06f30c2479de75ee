// The state of an OpenMP parallel region.
#pragma once

#include <deque>

#include "runtime.h"

namespace checks {

struct Task {
  Task* parent = nullptr;
  std::function<void()> body;
  u64 unfinished_children = 0;
  // What came before its creation, and what its finished children did.
  Clock created, children;
};

struct Team {
  Barrier barrier{1};
  u32 finished = 0, left = 0;
  Clock started, ended, ordered;
  u64 singles = 0, ordered_turn = 0;
  void* copied = nullptr;
  std::deque<Task*> tasks;
  bool has_tasks = false;

  u32 size() const { return barrier.size; }
};

// A loop that the runtime shares out. Its chunks are dealt to the threads in turn, which any
// schedule allows, and which always gives neighbouring chunks to different threads.
struct Loop {
  u64 start = 0, end = 0, step = 0, iterations = 0, chunk = 1;
  bool is_ordered = false, has_begun = false;
  // The chunk that this thread is at, and how many the team's earlier ordered loops had.
  u64 at = 0, earlier_chunks = 0;

  u64 chunks() const { return (iterations + chunk - 1) / chunk; }
};

template <class Index>
u64 count_iterations(bool is_up, Index start, Index end, Index step) {
  if (is_up ? start >= end : start <= end) return 0;
  return (is_up ? u64(end - start - 1) / u64(step) : u64(start - end - 1) / -u64(step)) + 1;
}

// What the op has asked for with omp_set_num_threads and its like.
struct Settings {
  int threads = 0, active_levels = 1;
};

// One thread's part in its innermost region.
struct Member {
  Team* team;
  u32 number = 0;
  int level = 0, active_level = 0;
  Settings settings;
  u64 singles = 0;
  Loop loop;
  Task* task = nullptr;
};

Member& member();
void run_region(const std::function<void()>& body, unsigned threads);
void team_barrier();

// Runs the team's tasks until the condition holds.
void run_tasks_until(const Condition& condition);
void await_children();

}  // namespace checks
