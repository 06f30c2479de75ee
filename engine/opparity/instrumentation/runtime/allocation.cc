// Puts the op's own buffers and Paddle's tensors on our heap.
//
// Any library may free them. So the loader's table of imports is rewritten in each, which needs no
// LD_PRELOAD, and so no second import of Paddle.
#include <link.h>
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <new>
#include <set>

#include "runtime.h"

extern "C" void __libc_free(void*);
extern "C" void* __libc_realloc(void*, size_t);

namespace checks {
namespace {

constexpr size_t USUAL_ALIGNMENT = alignof(std::max_align_t);

void* allocate_anywhere(size_t size, size_t alignment = USUAL_ALIGNMENT, bool is_tensor = false) {
  void* pointer = allocate(size, alignment, is_tensor);
  return pointer ? pointer : memalign(alignment, size);
}

void* allocate_or_throw(size_t size, size_t alignment) {
  if (void* pointer = allocate_anywhere(size, alignment)) return pointer;
  throw std::bad_alloc();
}

int allocate_tensor(void** pointer, size_t alignment, size_t size) {
  return (*pointer = allocate_anywhere(size, alignment, true)) ? 0 : ENOMEM;
}

void forget_foreign_block(void* pointer) {
  if (other_threads && pointer) forget(pointer, malloc_usable_size(pointer));
}

}  // namespace

EXPORT void WRAP(free)(void* pointer) {
  if (is_on_our_heap(pointer)) return deallocate(pointer);
  forget_foreign_block(pointer);
  __libc_free(pointer);
}

EXPORT void* WRAP(realloc)(void* pointer, size_t size) {
  if (!is_on_our_heap(pointer)) {
    forget_foreign_block(pointer);
    return __libc_realloc(pointer, size);
  }
  void* moved = allocate_anywhere(size);
  if (!moved) return nullptr;
  memcpy(moved, pointer, std::min<u64>(size, size_of(pointer)));
  deallocate(pointer);
  return moved;
}

EXPORT void* WRAP(calloc)(size_t count, size_t size) {
  size_t bytes;
  void* pointer = nullptr;
  if (!__builtin_mul_overflow(count, size, &bytes))
    pointer = allocate(bytes, USUAL_ALIGNMENT, false);
  return pointer ? memset(pointer, 0, bytes) : calloc(count, size);
}

EXPORT int WRAP(posix_memalign)(void** pointer, size_t alignment, size_t size) {
  return (*pointer = allocate_anywhere(size, alignment)) ? 0 : ENOMEM;
}

EXPORT size_t WRAP(malloc_usable_size)(void* pointer) {
  return is_on_our_heap(pointer) ? size_of(pointer) : malloc_usable_size(pointer);
}

EXPORT void* WRAP(malloc)(size_t size) { return allocate_anywhere(size); }
EXPORT void* WRAP(memalign)(size_t to, size_t size) { return allocate_anywhere(size, to); }
EXPORT void* WRAP(aligned_alloc)(size_t to, size_t size) { return allocate_anywhere(size, to); }

// `new` and `new[]`: plain, aligned and without exceptions. `delete` ends in `free`.
#define DEFINE_NEW(name)                                                                    \
  EXPORT void* WRAP(name)(size_t size) { return allocate_or_throw(size, USUAL_ALIGNMENT); } \
  EXPORT void* WRAP(name##St11align_val_t)(size_t size, size_t alignment) {                 \
    return allocate_or_throw(size, alignment);                                              \
  }                                                                                         \
  EXPORT void* WRAP(name##RKSt9nothrow_t)(size_t size, const void*) {                       \
    return allocate_anywhere(size);                                                         \
  }
DEFINE_NEW(_Znwm)
DEFINE_NEW(_Znam)

namespace {

void* replacement_for(const char* function, bool is_paddle) {
  if (!strcmp(function, "free")) return reinterpret_cast<void*>(WRAP(free));
  if (!strcmp(function, "realloc")) return reinterpret_cast<void*>(WRAP(realloc));
  const bool makes_tensors = is_paddle && !strcmp(function, "posix_memalign");
  return makes_tensors ? reinterpret_cast<void*>(allocate_tensor) : nullptr;
}

void overwrite(void** slot, void* value) {
  const uintptr_t page = reinterpret_cast<uintptr_t>(slot) & -getpagesize();
  if (!mprotect(reinterpret_cast<void*>(page), getpagesize(), PROT_READ | PROT_WRITE))
    *slot = value;
}

void redirect_imports(const dl_phdr_info& library, const ElfW(Dyn) * entry) {
  u64 values[DT_NUM] = {}, without_symbols = 0;
  for (; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag < DT_NUM) values[entry->d_tag] = entry->d_un.d_val;
    if (entry->d_tag == DT_RELACOUNT) without_symbols = entry->d_un.d_val;
  }
  const char* name = basename(library.dlpi_name);
  const bool is_paddle = !strncmp(name, "libpaddle", 9) || !strncmp(name, "libphi", 6);
  const bool is_libc = !strncmp(name, "libc.", 5);
  const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(values[DT_SYMTAB]);
  const auto redirect = [&](int table, int size, u64 first) {
    const auto* relocations = reinterpret_cast<const ElfW(Rela)*>(values[table]);
    for (u64 i = first; i < values[size] / sizeof *relocations; ++i) {
      const ElfW(Sym) & symbol = symbols[ELF64_R_SYM(relocations[i].r_info)];
      if (symbol.st_shndx != SHN_UNDEF && !is_libc) continue;
      const char* function = reinterpret_cast<const char*>(values[DT_STRTAB]) + symbol.st_name;
      void** slot = reinterpret_cast<void**>(library.dlpi_addr + relocations[i].r_offset);
      void* ours = replacement_for(function, is_paddle);
      // Outside the table of calls, it may be a variable that has been given another value.
      if (ours && (table == DT_JMPREL || *slot == dlsym(RTLD_DEFAULT, function)))
        overwrite(slot, ours);
    }
  };
  redirect(DT_JMPREL, DT_PLTRELSZ, 0);
  redirect(DT_RELA, DT_RELASZ, without_symbols);
}

}  // namespace

void redirect_allocations() {
  const auto visit = [](dl_phdr_info* library, size_t, void*) {
    static auto& done = *new std::set<const void*>;
    if (!done.insert(library->dlpi_phdr).second) return 0;
    for (const auto* part = library->dlpi_phdr; part < library->dlpi_phdr + library->dlpi_phnum;
         ++part) {
      if (part->p_type != PT_DYNAMIC) continue;
      redirect_imports(*library, reinterpret_cast<ElfW(Dyn)*>(library->dlpi_addr + part->p_vaddr));
    }
    return 0;
  };
  dl_iterate_phdr(visit, nullptr);
}

}  // namespace checks
