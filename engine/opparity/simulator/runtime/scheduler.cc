// Runs threads in turn, each until it waits or ends, and finds divergent barriers and deadlocks.
#include "scheduler.h"

#include <driver_types.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <system_error>
#include <thread>

#include "accesses.h"
#include "allocations.h"
#include "findings.h"
#include "races.h"

#if defined(__x86_64__) && !defined(SIM_PORTABLE)
asm(R"(
  .pushsection .text
  .globl opparity_sim_switch_stacks
  .hidden opparity_sim_switch_stacks
  .type opparity_sim_switch_stacks, @function
opparity_sim_switch_stacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");
#endif

namespace sim {
namespace {

// For the runtime's own calls, which run on a thread's stack.
constexpr u64 STACK_MARGIN = 64 << 10;
// Stacks cost memory, so more blocks than this run at once only as the last way out of a deadlock.
constexpr size_t USUAL_RESIDENT_BLOCKS = 128;
constexpr size_t MOST_SPARE_BLOCKS = 4;
// A spin is taken for a deadlock once it has passed both of these with no change to memory.
constexpr u64 DEADLOCK_POLLS = 4'000'000, DEADLOCK_ROUNDS = 1000;
constexpr u32 ROUNDS_TO_CONVERGE = 64;
constexpr u32 ALIGNED = 1 << 16;  // In a waiting thread's `operation`, above the barrier's number.

std::vector<Worker*>& workers() {
  static auto& all = *new std::vector<Worker*>;
  return all;
}

// The thread that is about to get its first turn, which cannot be passed as an argument.
__thread RunningThread* resumed __attribute__((tls_model("initial-exec")));

template <class Visit>
SIM_INLINE void for_each_lane(u32 lanes, Visit visit) {
  for (; lanes; lanes &= lanes - 1) visit(u32(__builtin_ctz(lanes)));
}

SIM_INLINE Context& take_ready_lane(Warp& warp, bool reverse) {
  auto first_ready = [&] {
    return reverse ? 31 - __builtin_clz(warp.ready) : __builtin_ctz(warp.ready);
  };
  u32 lane = first_ready();
  warp.ready &= ~(1u << lane);
  if (warp.ready) warp.lanes[first_ready()].context.prefetch();
  resumed = &warp.lanes[lane];
  return resumed->context;
}

// Going straight to the next lane halves the number of switches.
SIM_INLINE void suspend(RunningThread& thread) {
  Warp& warp = *thread.warp;
  RunningBlock& block = *thread.owner;
  thread.context.switch_to(warp.ready ? take_ready_lane(warp, block.launch->reverse)
                                      : block.worker->scheduler);
}

SIM_INLINE void wait_in(u32& lanes, RunningThread& thread, u32 operation, u32 site) {
  lanes |= 1u << thread.lane;
  thread.operation = operation;
  thread.site = site;
  suspend(thread);
}

[[noreturn]] void exit_thread(Thread* base) {
  RunningThread& thread = running(base);
  if (!thread.copies.empty()) finish_copies(thread);
  thread.warp->live &= ~(1u << thread.lane);
  thread.owner->worker->progressed = true;
  suspend(thread);
  __builtin_unreachable();
}

void start_thread() {
  RunningThread* thread = resumed;
  thread->owner->launch->kernel->run(thread);
  exit_thread(thread);
}

[[noreturn]] void abandon(RunningThread& thread, int error) {
  RunningBlock& block = *thread.owner;
  block.launch->error = error;
  if (!block.launch->has(WAITS)) _longjmp(block.worker->abandon, 1);
  thread.context.switch_to(block.worker->scheduler);
  __builtin_unreachable();
}

// For the scheduler itself, which has no thread to abandon.
void stop(const RunningThread& thread, const char* check, const std::string& what) {
  report_fault(thread, check, what, thread.site);
  thread.owner->launch->error = cudaErrorLaunchFailure;
}

// Warps

void complete_exchange(RunningBlock& block, Warp& warp, u32 present) {
  Stamp stamp = next_stamp(block);
  u32 nonzero = 0;
  u64 acquired = 0;
  for_each_lane(present, [&](u32 lane) {
    const RunningThread& thread = warp.lanes[lane];
    warp.offers[lane] = thread.offer;
    nonzero |= u32(thread.offer != 0) << lane;
    acquired = std::max(acquired, thread.acquired);
  });
  for_each_lane(present, [&](u32 lane) {
    RunningThread& thread = warp.lanes[lane];
    thread.present = present;
    thread.nonzero = nonzero;
    thread.acquired = acquired;
    thread.stamp = thread.warp_stamp = stamp;
  });
  if (present == warp.live) {
    warp.all_synced = stamp;
  } else {
    Stamp known[WARP_SIZE] = {};
    for_each_lane(present, [&](u32 lane) {
      for (u32 i = 0; i < WARP_SIZE; i++) known[i] = std::max(known[i], warp.synced[lane][i]);
    });
    for_each_lane(present, [&](u32 lane) { known[lane] = stamp; });
    for_each_lane(present, [&](u32 lane) { memcpy(warp.synced[lane], known, sizeof known); });
  }
  warp.exchanging &= ~present;
  warp.ready |= present;
}

// A lane that has exited counts as having arrived, as on a GPU.
void complete_exchanges(RunningBlock& block, Warp& warp) {
  for (u32 left = warp.exchanging; left;) {
    const RunningThread& first = warp.lanes[__builtin_ctz(left)];
    u32 agreeing = 0;
    for_each_lane(left & first.mask, [&](u32 lane) {
      const RunningThread& other = warp.lanes[lane];
      agreeing |= u32(other.mask == first.mask && other.operation == first.operation) << lane;
    });
    if (agreeing == (first.mask & warp.live)) complete_exchange(block, warp, agreeing);
    left &= ~agreeing;
  }
}

// Lanes at the same `activemask` are active together. Those that only gave up their turn would
// have kept up on a GPU, so they get time to arrive.
void complete_convergence(Warp& warp) {
  if (warp.paused && ++warp.rounds_converging < ROUNDS_TO_CONVERGE) return;
  warp.rounds_converging = 0;
  u32 instruction = ~0u, together = 0;
  for_each_lane(warp.converging,
                [&](u32 lane) { instruction = std::min(instruction, warp.lanes[lane].operation); });
  for_each_lane(warp.converging, [&](u32 lane) {
    together |= u32(warp.lanes[lane].operation == instruction) << lane;
  });
  for_each_lane(together, [&](u32 lane) { warp.lanes[lane].present = together; });
  warp.converging &= ~together;
  warp.ready |= together;
}

void run_warp(RunningBlock& block, Warp& warp) {
  warp.ready |= warp.paused;
  warp.paused = 0;
  while (warp.ready) {
    block.worker->scheduler.switch_to(take_ready_lane(warp, block.launch->reverse));
    if (block.launch->error) return;
    complete_exchanges(block, warp);
    if (!warp.ready && warp.converging) complete_convergence(warp);
  }
}

// Blocks

void report_stuck_warp(const RunningBlock& block, const Warp& warp) {
  const RunningThread& thread = warp.lanes[__builtin_ctz(warp.exchanging)];
  u32 missing = 0;
  for_each_lane(thread.mask & warp.live, [&](u32 lane) {
    const RunningThread& other = warp.lanes[lane];
    bool agrees = other.mask == thread.mask && other.operation == thread.operation;
    missing |= u32(!(warp.exchanging >> lane & 1) || !agrees) << lane;
  });
  const RunningThread& other = warp.lanes[__builtin_ctz(missing)];
  std::string where = warp.at_barrier >> other.lane & 1
                          ? "at the barrier"
                          : format("with mask 0x%08x at the warp operation", other.mask);
  stop(
      thread, "deadlock",
      format("This warp operation never ends. Its mask 0x%08x names lane %u, which waits %s at %s.",
             thread.mask, other.lane, where.c_str(),
             describe_site(*block.launch, other.site).c_str()));
}

// Threads that have exited are not waited for, as on a GPU.
void release_barrier(RunningBlock& block) {
  Stamp stamp = block.barrier_stamp = next_stamp(block);
  const RunningThread *first = nullptr, *astray = nullptr;
  u32 result = 0;
  u64 acquired = 0;
  for (Warp& warp : block.warps) {
    for_each_lane(warp.at_barrier, [&](u32 lane) {
      RunningThread& thread = warp.lanes[lane];
      if (!first) first = &thread;
      bool elsewhere =
          thread.site != first->site && (thread.operation | first->operation) & ALIGNED;
      if (!astray && (elsewhere || u16(thread.operation) != u16(first->operation)))
        astray = &thread;
      result += 1 << 16 | u32(thread.offer);
      acquired = std::max(acquired, thread.acquired);
      thread.stamp = stamp;
    });
    warp.ready = warp.at_barrier;
    warp.at_barrier = 0;
  }
  block.barrier_result = result;
  if (acquired) {
    for (RunningThread& thread : block.threads) thread.acquired = acquired;
  }
  if (astray) {
    stop(*astray, "barrier",
         format("The threads of a block wait at different barriers: this one here, and thread %s "
                "at %s. All must reach the same __syncthreads().",
                describe_index(first->index, block.ntid).c_str(),
                describe_site(*block.launch, first->site).c_str()));
  }
}

// Runs a block until it ends, or until a thread gives up its turn. Returns whether it has ended.
bool run_block(RunningBlock& block) {
  Launch& launch = *block.launch;
  size_t count = block.warps.size();
  // Warps that kept in step at each volatile access would hide a missing barrier between them.
  u32 turns_in_a_row = launch.has(FENCES) || launch.has(POLLS) ? 1 : 256;
  while (!launch.error) {
    u32 live = 0, paused = 0;
    const Warp* stuck = nullptr;
    for (size_t i = 0; i < count; i++) {
      Warp& warp = block.warps[launch.reverse ? count - 1 - i : i];
      u32 turns = turns_in_a_row;
      do run_warp(block, warp);
      while (warp.paused && --turns && !launch.error);
      if (launch.error) return true;
      live |= warp.live;
      paused |= warp.paused;
      if (warp.exchanging) stuck = &warp;
    }
    if (!live) return true;
    if (paused) return false;
    if (stuck) {
      report_stuck_warp(block, *stuck);
    } else {
      release_barrier(block);
    }
  }
  return true;
}

void lay_out_shared_memory(RunningBlock& block, const Launch& launch) {
  auto padded = [](u64 size) { return (size + 15) / 16 * 16; };
  u64 total = 0;
  block.shared_count = launch.kernel->shared.count;
  for (u32 i = 0; i < block.shared_count; i++) {
    block.shared[i].size = i ? launch.kernel->shared.items[i].size : block.dynamic_shared_bytes;
    total += padded(block.shared[i].size);
  }
  block.shared_data.resize(total);
  block.shared_history.resize(total >> launch.shared_cell_shift);
  u64 offset = 0;
  for (u32 i = 0; i < block.shared_count; i++) {
    block.shared[i].data = block.shared_data.data() + offset;
    block.shared[i].history = block.shared_history.data() + (offset >> launch.shared_cell_shift);
    offset += padded(block.shared[i].size);
  }
}

void reserve_stacks(RunningBlock& block, const Launch& launch) {
  // The odd part keeps the tops of the stacks out of each other's cache sets.
  block.stack_stride = (launch.kernel->stack_bytes + STACK_MARGIN) / 4096 * 4096 + 4096 + 320;
  u64 size = block.stack_stride * launch.threads;
  if (size <= block.stacks_size) return;
  if (block.stacks) munmap(block.stacks, block.stacks_size);
  block.stacks = static_cast<u8*>(reserve_pages(size));
  block.stacks_size = size;
  madvise(block.stacks, size, MADV_NOHUGEPAGE);
}

// Does what all blocks of a launch have in common.
RunningBlock& set_up_block(Launch& launch, Worker& worker) {
  if (worker.spare.empty()) worker.spare.push_back(new RunningBlock());
  RunningBlock& block = *worker.spare.back();
  worker.spare.pop_back();
  static_cast<Block&>(block) = launch.shape;
  block.launch = &launch;
  block.worker = &worker;
  lay_out_shared_memory(block, launch);
  if (launch.has(WAITS)) reserve_stacks(block, launch);
  block.threads.resize(launch.threads);
  block.warps.resize((launch.threads + WARP_SIZE - 1) / WARP_SIZE);
  for (u32 i = 0; i < launch.threads; i++) {
    RunningThread& thread = block.threads[i];
    thread.tid[0] = i % block.ntid[0];
    thread.tid[1] = i / block.ntid[0] % block.ntid[1];
    thread.tid[2] = i / block.ntid[0] / block.ntid[1];
    thread.index = i;
    thread.lane = i % WARP_SIZE;
    thread.block = thread.owner = &block;
    thread.warp = &block.warps[i / WARP_SIZE];
    thread.copies.clear();
    if (thread.lane == 0) thread.warp->lanes = &thread;
  }
  return block;
}

void delete_block(RunningBlock* block) {
  if (block->stacks) munmap(block->stacks, block->stacks_size);
  delete block;
}

// cub's scans count on earlier blocks having started, as they have on every GPU. So the blocks of a
// kernel that polls are reversed only in groups small enough to be resident together.
u64 block_for_turn(const Launch& launch, u64 turn) {
  if (!launch.reverse) return turn;
  u64 group = launch.has(POLLS) ? 16 : launch.blocks;
  u64 first = turn / group * group;
  return std::min(first + group, launch.blocks) - 1 - (turn - first);
}

void start_block(RunningBlock& block, u64 turn) {
  const Launch& launch = *block.launch;
  u32 number = block.number = block_for_turn(launch, turn);
  block.ctaid[0] = number % block.nctaid[0];
  block.ctaid[1] = number / block.nctaid[0] % block.nctaid[1];
  block.ctaid[2] = number / block.nctaid[0] / block.nctaid[1];
  block.multiprocessor = number % block.multiprocessors;
  block.absent_lane_site = -1;
  begin_stamps(block);
  if (!launch.has(WAITS)) return;
  for (RunningThread& thread : block.threads) {
    thread.stamp = thread.warp_stamp = block.first_stamp;
    thread.acquired = thread.polls = 0;
    thread.context.prepare(block.stacks + thread.index * block.stack_stride, block.stack_stride,
                           start_thread);
  }
  u32 left = launch.threads;
  for (Warp& warp : block.warps) {
    warp.live = warp.ready = left >= WARP_SIZE ? ALL_LANES : (1u << left) - 1;
    warp.paused = warp.exchanging = warp.converging = warp.at_barrier = warp.rounds_converging = 0;
    left -= WARP_SIZE;
  }
}

// Workers

// Hands a worker its turns, which it takes from the launch in batches.
class Turns {
 public:
  explicit Turns(Launch& launch)
      : launch_(launch), batch_(std::clamp<u64>(launch.blocks / 256, 1, 64)) {}

  bool take(u64& turn) {
    if (next_ == end_) {
      next_ = launch_.next_block.fetch_add(batch_);
      end_ = next_ + batch_;
    }
    if (next_ >= launch_.blocks || launch_.error) return false;
    turn = next_++;
    return true;
  }

 private:
  Launch& launch_;
  u64 batch_, next_ = 0, end_ = 0;
};

// Threads that never wait are plain calls.
void run_without_stacks(Launch& launch, Worker& worker) {
  RunningBlock& block = set_up_block(launch, worker);
  worker.spare.push_back(&block);
  if (_setjmp(worker.abandon)) return;
  auto run = launch.kernel->run;
  Turns turns(launch);
  for (u64 turn; turns.take(turn);) {
    start_block(block, turn);
    RunningThread* thread = launch.reverse ? &block.threads.back() : &block.threads.front();
    for (u32 left = launch.threads; left; left--, thread += launch.reverse ? -1 : 1) {
      thread->stamp = block.first_stamp;
      run(thread);
    }
  }
}

void report_endless_spin(const RunningBlock& block, bool blocks_unstarted) {
  for (const Warp& warp : block.warps) {
    if (!warp.paused) continue;
    std::string what = "This thread spins on memory that no running thread changes.";
    if (blocks_unstarted) what += " Later blocks cannot start until earlier ones end.";
    stop(warp.lanes[__builtin_ctz(warp.paused)], "deadlock", what);
    return;
  }
}

// Runs one block at a time, and starts more beside it only while all seem to wait for others.
void run_with_stacks(Launch& launch, Worker& worker) {
  size_t limit = launch.cooperative ? launch.blocks : launch.has(POLLS) ? USUAL_RESIDENT_BLOCKS : 1;
  std::vector<RunningBlock*> resident, ended;
  Turns turns(launch);
  u64 idle_rounds = 0, rounds = 0;
  while (!launch.error) {
    bool crowd = idle_rounds % 8 == 7 || ++rounds % 4096 == 0;
    size_t wanted = std::min(limit, resident.empty() ? 1 : resident.size() * (crowd ? 2 : 1));
    for (u64 turn; resident.size() < wanted && turns.take(turn); rounds = 0) {
      if (ended.empty()) ended.push_back(&set_up_block(launch, worker));
      resident.push_back(ended.back());
      ended.pop_back();
      start_block(*resident.back(), turn);
    }
    if (resident.empty()) break;

    worker.progressed = false;
    size_t kept = 0;
    for (RunningBlock* block : resident) {
      if (run_block(*block)) {
        ended.push_back(block);
      } else {
        resident[kept++] = block;
      }
    }
    resident.resize(kept);
    if (worker.progressed) {
      idle_rounds = worker.idle_polls = 0;
    } else if (++idle_rounds > DEADLOCK_ROUNDS && worker.idle_polls > DEADLOCK_POLLS && kept) {
      bool blocks_unstarted = launch.has(POLLS) && launch.next_block < launch.blocks;
      if (blocks_unstarted && limit < launch.most_resident) {
        limit = launch.most_resident;
        idle_rounds = worker.idle_polls = 0;
      } else {
        report_endless_spin(*resident.front(), blocks_unstarted);
      }
    }
  }
  ended.insert(ended.end(), resident.begin(), resident.end());
  for (RunningBlock* block : ended) {
    if (worker.spare.size() < MOST_SPARE_BLOCKS) {
      worker.spare.push_back(block);
    } else {
      delete_block(block);
    }
  }
}

// Services

u32 barrier(Thread* base, u32 number, bool vote, bool aligned, u32 site) {
  RunningThread& thread = running(base);
  thread.offer = vote;
  wait_in(thread.warp->at_barrier, thread, u16(number) | (aligned ? ALIGNED : 0), site);
  return thread.owner->barrier_result;
}

[[noreturn]] __attribute__((noinline)) void fail_outside_mask(RunningThread& thread, u32 mask,
                                                              u32 site) {
  fail(thread, cudaErrorIllegalInstruction, "barrier",
       format("Lane %u runs a warp operation whose mask 0x%08x leaves it out.", thread.lane, mask),
       site);
}

Exchange exchange(Thread* base, Collective collective, u32 mask, u64 value, u32 site) {
  RunningThread& thread = running(base);
  if (!(mask >> thread.lane & 1)) fail_outside_mask(thread, mask, site);
  thread.mask = mask;
  thread.offer = value;
  wait_in(thread.warp->exchanging, thread, collective, site);
  return {thread.warp->offers, thread.present, thread.nonzero};
}

u32 active_mask(Thread* base, u32 instruction, u32 site) {
  RunningThread& thread = running(base);
  wait_in(thread.warp->converging, thread, instruction, site);
  return thread.present;
}

}  // namespace

Place place_of(const RunningThread& thread, u32 site) {
  const Launch& launch = *thread.owner->launch;
  return {launch.name, &launch.kernel->sites.items[site], &thread};
}

void run_blocks(Launch& launch, u32 host_threads) {
  while (workers().size() < host_threads) workers().push_back(new Worker());
  auto work = launch.has(WAITS) ? run_with_stacks : run_without_stacks;
  // These end with the launch, so that a later fork loses nothing.
  std::vector<std::thread> helpers;
  try {
    for (u32 i = 1; i < host_threads; i++) {
      helpers.emplace_back(work, std::ref(launch), std::ref(*workers()[i]));
    }
  } catch (const std::system_error&) {
    // The threads that did start take the other blocks too.
  }
  work(launch, *workers()[0]);
  for (std::thread& helper : helpers) helper.join();
}

void discard_blocks() {
  for (Worker* worker : workers()) {
    for (RunningBlock* block : worker->spare) delete_block(block);
    worker->spare.clear();
  }
}

void add_scheduler_services(Services& services) {
  services.barrier = barrier;
  services.exchange = exchange;
  services.active_mask = active_mask;
  services.shuffled_from_absent_lane = [](Thread* thread, u32 site) {
    running(thread).owner->absent_lane_site = site;
  };
  services.exit = exit_thread;
  services.pause = [](Thread* thread, u32 site) { pause(running(thread), site); };
  services.clock = [](Thread* thread) { return running(thread).owner->worker->clock += 100; };
  services.fault = [](Thread* thread, const char* check, const char* what, u32 site) {
    fail(running(thread), cudaErrorLaunchFailure, check, what, site);
  };
  services.unsupported = [](Thread* thread, const char* name, u32 site) {
    give_up(running(thread), name, site);
  };
}

void pause(RunningThread& thread, u32 site) {
  thread.owner->worker->idle_polls++;
  wait_in(thread.warp->paused, thread, 0, site);
}

void report_fault(const RunningThread& thread, const char* check, const std::string& what,
                  u32 site) {
  report("fault", check, what, place_of(thread, site));
}

void fail(RunningThread& thread, int error, const char* check, const std::string& what, u32 site) {
  report_fault(thread, check, what, site);
  abandon(thread, error);
}

void give_up(RunningThread& thread, const char* unsupported, u32 site) {
  report("unsupported", "unsupported", unsupported, place_of(thread, site));
  abandon(thread, cudaErrorNotSupported);
}

std::string describe_site(const Launch& launch, u32 site) {
  const Site& place = launch.kernel->sites.items[site];
  if (!place.line) return "an unknown line";
  const char* slash = strrchr(place.file, '/');
  return format("%s:%u", slash ? slash + 1 : place.file, place.line);
}

std::string describe_index(u64 number, const u32* extents) {
  return format("(%lu, %lu, %lu)", number % extents[0], number / extents[0] % extents[1],
                number / extents[0] / extents[1]);
}

}  // namespace sim
