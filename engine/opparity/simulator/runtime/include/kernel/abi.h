// The types that the runtime and a translated kernel share.
//
// No header in this folder includes a system header, since parsing those would take longer than
// compiling most kernels.
#pragma once

#define SIM_INLINE inline __attribute__((always_inline))
#define SIM_LIKELY(condition) __builtin_expect(!!(condition), 1)

namespace sim {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long;
using u128 = unsigned __int128;
using s8 = signed char;
using s16 = short;
using s32 = int;
using s64 = long;
using s128 = __int128;
using f32 = float;
using f64 = double;

// An address names an array and an offset, which starts in the middle of its field so that a stray
// access in either direction still names the same array.
//
//   global, constant   GLOBAL_TAG (6 bits) | region (18) | offset (40)
//   local              LOCAL_TAG  (6 bits) | array  (18) | offset (40)
//   shared             array (8) | offset (24), with SHARED_TAG above them in a generic address
constexpr u64 TAG_MASK = 0xFCul << 56;
constexpr u64 GLOBAL_TAG = 0x40ul << 56;
constexpr u64 SHARED_TAG = 0x50ul << 56;
constexpr u64 LOCAL_TAG = 0x60ul << 56;
constexpr u32 SLOTS = 1 << 18;
constexpr u64 ORIGIN = 1ul << 39;
constexpr u32 SHARED_ORIGIN = 1 << 23;

constexpr u32 slot_of(u64 address) { return address >> 40 & (SLOTS - 1); }
constexpr u64 slot_address(u64 tag, u64 slot) { return tag | slot << 40 | ORIGIN; }
// Number 0 is left out, so that a null pointer names no array.
constexpr u32 shared_address(u32 array) { return (array + 1) << 24 | SHARED_ORIGIN; }

constexpr u32 WARP_SIZE = 32;
constexpr u32 ALL_LANES = ~0u;

// What a shuffle reads from a lane that takes no part. A GPU's result is undefined, so this is a
// NaN in every format, and shows in the output if it is used.
constexpr u32 UNDEFINED_LANE = 0x7FFF7FFF;

struct Cell;

// One allocation of global memory.
struct Region {
  u64 begin;      // The device address of its first byte.
  u64 unwatched;  // Its size, or 0 while the runtime must see every read of it.
  u8* host;
  u64 size;
  Cell* history;  // For the race check, during a launch that writes it.
  const char* name;
  u32 references;  // 0 once it is freed.
  u32 origin;
};

// REWRITE is only ever recorded: a plain write of the value that was already there.
enum Kind : u8 { PLAIN, REWRITE, VOLATILE, RELAXED, ATOMIC, COMPARE_AND_SWAP };

enum AccessFlag : u8 {
  BLOCK_SCOPE = 1,       // It is atomic only among the threads of one block.
  RESULT_USED = 2,       // The thread reads what the atomic returns.
  MAY_BE_UNWRITTEN = 4,  // NVIDIA's libraries read unwritten shared memory, and discard it.
};

// What is known of a load, store or atomic before it runs. It fits into one register.
struct Access {
  u16 site;
  u8 bytes;
  u8 element_bytes;
  u8 used_elements;  // A bit for each element of a vector, clear if the kernel ignores it.
  Kind kind;
  u8 flags;
  u8 copied_elements;  // A bit for each element that is only stored elsewhere, as padding is.
};

struct LocalArray {
  u8* data;
  u64 size;
};

struct Block {
  u32 ctaid[3];
  u32 ntid[3];
  u32 nctaid[3];
  u32 dynamic_shared_bytes;
  u32 multiprocessor;
  u32 multiprocessors;
  u64 grid_workspace;  // Where cooperative groups keep the grid's barrier.
  const u8* parameters;
};

struct Thread {
  u32 tid[3];
  u32 index;
  u32 lane;
  u32 local_count;
  u32 call_depth;
  const Block* block;
  LocalArray* locals;
};

// Lanes meet in an exchange only if they agree on this.
enum Collective : u32 { SYNC, SHUFFLE, VOTE, MATCH, REDUCE, MATRIX };

// What the lanes of an exchange offered. It is valid until the thread next waits.
struct Exchange {
  const u64* values;  // By lane.
  u32 present;
  u32 nonzero;
};

enum Rounding : u32 { NEAREST, TOWARD_ZERO, DOWN, UP, NEAREST_AWAY };

// What the runtime does for a kernel. A call that finds a fatal fault does not return.
struct Services {
  const Region* regions;
  const u8* (*read)(Thread*, u64 address, Access);
  void (*write)(Thread*, u64 address, const void* value, Access);
  const u8* (*read_shared)(Thread*, u32 address, Access);
  void (*write_shared)(Thread*, u32 address, const void* value, Access);
  u8* (*begin_atomic)(Thread*, u64 address, Access);
  void (*end_atomic)(Thread*, const u8* data, bool changed, Access);
  void (*fence)(Thread*, bool device_wide, u32 site);
  void (*start_copy)(Thread*, u32 to, u64 from, u32 bytes_to_read, Access);
  void (*commit_copies)(Thread*);
  void (*await_copies)(Thread*, u32 groups_left);
  // Returns how many threads arrived in its high half, and how many voted true in its low half.
  u32 (*barrier)(Thread*, u32 number, bool vote, bool aligned, u32 site);
  Exchange (*exchange)(Thread*, Collective, u32 mask, u64 value, u32 site);
  void (*shuffled_from_absent_lane)(Thread*, u32 site);
  u32 (*active_mask)(Thread*, u32 instruction, u32 site);
  void (*pause)(Thread*, u32 site);
  void (*exit)(Thread*);
  void (*fault)(Thread*, const char* check, const char* what, u32 site);
  void (*unsupported)(Thread*, const char* name, u32 site);
  void (*assertion_failed)(Thread*, u64 message, u32 site);
  u32 (*print)(Thread*, u64 format, u64 arguments, u32 site);
  u64 (*clock)(Thread*);
  void (*set_rounding)(Rounding);
};

template <class T>
struct List {
  const T* items;
  u32 count;
  const T* begin() const { return items; }
  const T* end() const { return items + count; }
};

struct Site {
  const char* file;
  u32 line;
};

struct Parameter {
  u32 offset;
  u32 size;
};

struct SharedArray {
  const char* name;
  u32 size;
  bool reserved;  // By the driver, so it counts toward no limit.
};

// A pointer in a variable's initial value.
struct Relocation {
  u64 offset;
  const u64* target;
  s64 addend;
};

// A __device__ or __constant__ variable. Every kernel of a module sees the same one.
struct Variable {
  const char* name;
  u64 size;
  const char* initial;
  u64 initial_size;
  List<Relocation> relocations;
  u64* address;  // Set by the runtime.
};

enum Trait : u32 {
  WAITS = 1,             // Its threads wait for each other, so each needs a stack.
  FENCES = 2,            // It can hand data from thread to thread without a barrier.
  POLLS = 4,             // A block may wait for another.
  GLOBAL_ATOMICS = 8,    // It has atomic or volatile accesses to global memory.
  ORDER_SENSITIVE = 16,  // It has such accesses to any memory.
};

struct Kernel {
  void (*run)(Thread*);
  Services* services;  // Filled in by the runtime.
  u32 traits;
  u64 stack_bytes;
  u32 max_threads;
  u32 required_block[3];
  // The race check keeps one history for this many bytes: the size of the smallest write.
  u32 global_cell_bytes;
  u32 shared_cell_bytes;
  List<Parameter> parameters;
  List<u32> written_pointers;  // The offsets of the parameters that it may write through.
  List<SharedArray> shared;    // The first is the dynamic one.
  List<Variable> variables;
  List<Site> sites;
};

}  // namespace sim
