// Stands in for libgomp's loops and sections. The compiler shares out a static loop by itself.
#include <algorithm>
#include <utility>

#include "openmp.h"

namespace checks {
namespace {

// A chunk of 0 gives each thread one block.
void begin_loop(u64 start, u64 end, u64 step, u64 iterations, u64 chunk, bool is_ordered) {
  Member& own = member();
  const u64 block = std::max<u64>((iterations + own.team->size() - 1) / own.team->size(), 1);
  const u64 earlier = own.loop.earlier_chunks + (own.loop.is_ordered ? own.loop.chunks() : 0);
  own.loop = {start,      end,   step,       iterations, chunk ? chunk : block,
              is_ordered, false, own.number, earlier};
}

void begin_loop(long start, long end, long step, long chunk, bool is_ordered) {
  const u64 iterations = count_iterations(step > 0, start, end, step);
  begin_loop(start, end, step, iterations, chunk, is_ordered);
}

void await_ordered_turn() {
  const Member& own = member();
  const u64 turn = own.loop.earlier_chunks + own.loop.at;
  if (own.team->size() > 1) wait_until([&] { return own.team->ordered_turn == turn; });
}

template <class Index>
bool next_chunk(Index* first, Index* end) {
  Member& own = member();
  Loop& loop = own.loop;
  if (std::exchange(loop.has_begun, true)) {
    if (loop.is_ordered) await_ordered_turn(), ++own.team->ordered_turn;
    loop.at += own.team->size();
  }
  if (loop.at >= loop.chunks()) return false;
  *first = loop.start + loop.at * loop.chunk * loop.step;
  *end = loop.at + 1 == loop.chunks() ? loop.end : *first + loop.chunk * loop.step;
  return true;
}

}  // namespace

// The schedule `runtime` names no chunk, so its functions have one parameter fewer.
#define WITH_CHUNK(type) type chunk,
#define WITHOUT_CHUNK(type)
constexpr long chunk = 1;

#define DEFINE_LOOP(schedule, is_ordered, CHUNK)                                                \
  EXPORT bool WRAP(GOMP_loop_##schedule##_start)(long start, long end, long step,               \
                                                 CHUNK(long) long* from, long* to) {            \
    begin_loop(start, end, step, chunk, is_ordered);                                            \
    return next_chunk(from, to);                                                                \
  }                                                                                             \
  EXPORT bool WRAP(GOMP_loop_ull_##schedule##_start)(bool is_up, u64 start, u64 end, u64 step,  \
                                                     CHUNK(u64) u64* from, u64* to) {           \
    begin_loop(start, end, step, count_iterations(is_up, start, end, step), chunk, is_ordered); \
    return next_chunk(from, to);                                                                \
  }                                                                                             \
  EXPORT void WRAP(GOMP_parallel_loop_##schedule)(void (*body)(void*), void* data,              \
                                                  unsigned threads, long start, long end,       \
                                                  long step, CHUNK(long) unsigned) {            \
    run_region([&] { begin_loop(start, end, step, chunk, false), body(data); }, threads);       \
  }                                                                                             \
  EXPORT bool WRAP(GOMP_loop_##schedule##_next)(long* from, long* to) {                         \
    return next_chunk(from, to);                                                                \
  }                                                                                             \
  EXPORT bool WRAP(GOMP_loop_ull_##schedule##_next)(u64 * from, u64 * to) {                     \
    return next_chunk(from, to);                                                                \
  }
DEFINE_LOOP(static, false, WITH_CHUNK)
DEFINE_LOOP(dynamic, false, WITH_CHUNK)
DEFINE_LOOP(guided, false, WITH_CHUNK)
DEFINE_LOOP(nonmonotonic_dynamic, false, WITH_CHUNK)
DEFINE_LOOP(nonmonotonic_guided, false, WITH_CHUNK)
DEFINE_LOOP(runtime, false, WITHOUT_CHUNK)
DEFINE_LOOP(nonmonotonic_runtime, false, WITHOUT_CHUNK)
DEFINE_LOOP(maybe_nonmonotonic_runtime, false, WITHOUT_CHUNK)
DEFINE_LOOP(ordered_static, true, WITH_CHUNK)
DEFINE_LOOP(ordered_dynamic, true, WITH_CHUNK)
DEFINE_LOOP(ordered_guided, true, WITH_CHUNK)
DEFINE_LOOP(ordered_runtime, true, WITHOUT_CHUNK)

EXPORT void WRAP(GOMP_loop_end)() { team_barrier(); }
EXPORT void WRAP(GOMP_loop_end_nowait)() {}
EXPORT bool WRAP(GOMP_loop_end_cancel)() { return team_barrier(), false; }

EXPORT void WRAP(GOMP_ordered_start)() {
  await_ordered_turn();
  if (current()) acquire(member().team->ordered);
}

EXPORT void WRAP(GOMP_ordered_end)() {
  if (current()) release(member().team->ordered);
}

// Sections are a loop over their numbers, which begin at 1.

EXPORT unsigned WRAP(GOMP_sections_next)() {
  long section, end;
  return next_chunk(&section, &end) ? section : 0;
}

EXPORT unsigned WRAP(GOMP_sections_start)(unsigned count) {
  begin_loop(1, count + 1, 1, 1, false);
  return WRAP(GOMP_sections_next)();
}

EXPORT void WRAP(GOMP_parallel_sections)(void (*body)(void*), void* data, unsigned threads,
                                         unsigned count, unsigned) {
  run_region([&] { begin_loop(1, count + 1, 1, 1, false), body(data); }, threads);
}

EXPORT void WRAP(GOMP_sections_end)() { team_barrier(); }
EXPORT void WRAP(GOMP_sections_end_nowait)() {}
EXPORT bool WRAP(GOMP_sections_end_cancel)() { return team_barrier(), false; }

}  // namespace checks
