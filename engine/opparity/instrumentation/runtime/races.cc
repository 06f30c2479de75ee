// Finds data races by happens-before, so they show however the threads happen to take turns.
//
// Each word of memory remembers its last write and two of its reads. An access races with one of
// those if no chain of synchronisation leads from there to here, and a write changed the value.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "runtime.h"

namespace checks {
namespace {

constexpr u64 WORD = 4, PAGE = 4096, ADDRESS_BITS = 48;
// These keep the cells under 1 GB.
constexpr u64 MAX_PAGES = 1 << 14, MAX_SPLIT_WORDS = 1 << 21;

struct Stamp {
  // 0 if there was no such access.
  u32 period;
  // The low half of the return address.
  u32 site;
  uint16_t thread;
  Manner manner;
  bool changed_value;
};

struct Cell {
  Stamp write, reads[2];
  // Once a word has been accessed in part, this is 1 + the index of the cells of its bytes.
  u32 split;
};

struct ShadowPage {
  Cell cells[PAGE / WORD];
  u64 number;
};

ShadowPage **page_table, *pages;
Cell (*split_words)[WORD];
u64 pages_used = 0, split_words_used = 0;

ShadowPage*& page_at(uintptr_t address) {
  return page_table[(address & ((u64(1) << ADDRESS_BITS) - 1)) / PAGE];
}

__attribute__((noinline)) ShadowPage* add_page(uintptr_t address) {
  if (pages_used == MAX_PAGES) fail("costly", "", 0);
  ShadowPage* page = &pages[pages_used++];
  memset(page->cells, 0, sizeof page->cells);
  page->number = address / PAGE;
  steps += PAGE / WORD;
  return page_at(address) = page;
}

__attribute__((noinline)) void split(Cell& word) {
  if (split_words_used == MAX_SPLIT_WORDS) fail("costly", "", 0);
  std::fill_n(split_words[split_words_used], WORD, word);
  word.split = ++split_words_used;
}

// Calls visit(cell, address, size) for the cells that cover a range.
template <class Visit>
inline void for_each_cell(uintptr_t address, u64 size, Visit visit) {
  for (const uintptr_t end = address + size; address < end;) {
    ShadowPage* page = page_at(address);
    Cell& word = (LIKELY(page) ? page : add_page(address))->cells[address % PAGE / WORD];
    if (LIKELY(!word.split && address % WORD == 0 && end - address >= WORD)) {
      visit(word, address, WORD);
      address += WORD;
    } else {
      if (!word.split) split(word);
      visit(split_words[word.split - 1][address % WORD], address, 1);
      ++address;
    }
  }
}

inline bool came_before(const Stamp& earlier, const Thread& thread) {
  return !earlier.period ||
         (earlier.thread < thread.clock.size() && earlier.period <= thread.clock[earlier.thread]);
}

inline Stamp stamp_of(const Thread& thread, uintptr_t site, Manner manner) {
  return {thread.clock[thread.id], u32(site), uint16_t(thread.id), manner, false};
}

// A loop around a compare-and-exchange may begin with a plain read, since it checks that value.
inline bool may_overlap(Manner read, Manner write) {
  return (read && write) || write == COMPARE_EXCHANGE;
}

[[noreturn]] __attribute__((noinline)) void fail_race(uintptr_t address, const char* verb,
                                                      uintptr_t site, const char* other_verb,
                                                      const Stamp& other) {
  fail("race",
       std::string("One thread ") + verb + " " + describe_address(address) + ", and another " +
           other_verb + " it at {other}. Nothing makes either wait for the other.",
       site, site + int32_t(other.site - u32(site)));
}

}  // namespace

void start_races() {
  page_table = static_cast<ShadowPage**>(reserve((sizeof(void*) << ADDRESS_BITS) / PAGE));
  madvise(page_table, (sizeof(void*) << ADDRESS_BITS) / PAGE, MADV_NOHUGEPAGE);
  pages = static_cast<ShadowPage*>(reserve(MAX_PAGES * sizeof *pages));
  madvise(pages, MAX_PAGES * sizeof *pages, MADV_HUGEPAGE);
  split_words = static_cast<Cell(*)[WORD]>(reserve(MAX_SPLIT_WORDS * sizeof *split_words));
}

void reset_races() {
  while (pages_used) page_at(pages[--pages_used].number * PAGE) = nullptr;
  split_words_used = 0;
}

void record_read(uintptr_t start, u64 size, uintptr_t site, Manner manner) {
  const Thread& thread = *running;
  const Stamp stamp = stamp_of(thread, site, manner);
  for_each_cell(start, size, [&](Cell& cell, uintptr_t address, u64) {
    const Stamp& write = cell.write;
    if (write.changed_value && !came_before(write, thread) && !may_overlap(manner, write.manner)) {
      fail_race(address, "reads", site, "writes", write);
    }
    cell.reads[came_before(cell.reads[0], thread) ? 0 : 1] = stamp;
  });
}

void record_write(uintptr_t start, u64 size, uintptr_t site, const void* other, Manner manner) {
  const Thread& thread = *running;
  Stamp stamp = stamp_of(thread, site, manner);
  for_each_cell(start, size, [&](Cell& cell, uintptr_t address, u64 part) {
    const u8 *now = reinterpret_cast<const u8*>(address), *then = static_cast<const u8*>(other);
    const bool changes = !other || (part == WORD ? memcmp(now, then + (address - start), WORD)
                                                 : *now != then[address - start]);
    const Stamp& write = cell.write;
    const bool is_ordered = came_before(write, thread);
    if (changes) {
      if (!is_ordered && !(manner && write.manner))
        fail_race(address, "writes", site, "writes", write);
      for (const Stamp& read : cell.reads) {
        if (!came_before(read, thread) && !may_overlap(read.manner, manner)) {
          fail_race(address, "writes", site, "reads", read);
        }
      }
    }
    // Once two threads have stored the same value, each may read it, whichever stored it last.
    const bool repeats = write.thread == stamp.thread && write.period == stamp.period;
    stamp.changed_value = changes || (repeats && write.changed_value);
    cell.write = stamp;
  });
}

void forget(const void* pointer, u64 size) {
  if (!other_threads || !current()) return;
  settle_write();
  const uintptr_t end = reinterpret_cast<uintptr_t>(pointer) + size;
  for (auto address = reinterpret_cast<uintptr_t>(pointer); address < end;) {
    const u64 part = std::min(end - address, PAGE - address % PAGE);
    if (ShadowPage* page = page_at(address)) {
      std::fill_n(&page->cells[address % PAGE / WORD], (part + WORD - 1) / WORD, Cell{});
    }
    address += part;
  }
}

}  // namespace checks
