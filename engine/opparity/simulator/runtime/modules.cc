// Takes the PTX out of nvcc's fat binaries, and loads each kernel's translation on demand.
#include "modules.h"

#include <dlfcn.h>
#include <fenv.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <unordered_map>

#include "accesses.h"
#include "allocations.h"
#include "findings.h"
#include "opparity_sim.h"
#include "printing.h"
#include "scheduler.h"

namespace sim {

struct Module {
  std::string ptx;
  int architecture = 0;
  std::unordered_map<std::string, u64> variables;
};

namespace {

// The parts of nvcc's undocumented container that are needed here.
struct FatBinaryWrapper {
  u32 magic, version;
  const u8* data;
};
struct FatBinaryHeader {
  u32 magic;
  u16 version, header_size;
  u64 size;
};
struct FatBinaryEntry {
  u16 kind, version;
  u32 header_size;
  u64 size;
};
constexpr u32 FAT_BINARY_MAGIC = 0xBA55ED50;
constexpr u16 PTX_ENTRY = 1;

int compile_with_command(const char* ptx, const char* kernel, char* answer, size_t capacity) {
  const char* command = getenv("OPPARITY_SIM_COMPILER");
  FILE* input = command ? tmpfile() : nullptr;
  if (!input || strchr(kernel, '\'')) {
    snprintf(answer, capacity, "%s",
             command ? "no temporary file" : "OPPARITY_SIM_COMPILER is unset");
    return OPPARITY_SIM_FAILED;
  }
  fputs(ptx, input);
  fflush(input);
  FILE* output = popen(format("%s '%s' </dev/fd/%d", command, kernel, fileno(input)).c_str(), "r");
  size_t length = output ? fread(answer, 1, capacity - 1, output) : 0;
  while (length && answer[length - 1] == '\n') length--;
  answer[length] = 0;
  int status = output ? pclose(output) : -1;
  fclose(input);
  return WIFEXITED(status) && length ? WEXITSTATUS(status) : int(OPPARITY_SIM_FAILED);
}

opparity_sim_compiler compiler = compile_with_command;
int chosen_architecture = 0, registered_architecture = 80;

std::unordered_map<const void*, Symbol>& symbols() {
  static auto& all = *new std::unordered_map<const void*, Symbol>;
  return all;
}

// Keeps the PTX for the newest architecture. Compressed PTX has no readable target, and is left
// out.
void read_fat_binary(const FatBinaryWrapper& wrapper, Module& module) {
  auto& header = *reinterpret_cast<const FatBinaryHeader*>(wrapper.data);
  if (header.magic != FAT_BINARY_MAGIC) return;
  const u8* at = wrapper.data + header.header_size;
  for (const u8* end = at + header.size; at < end;) {
    auto& entry = *reinterpret_cast<const FatBinaryEntry*>(at);
    const char* text = reinterpret_cast<const char*>(at + entry.header_size);
    at += entry.header_size + entry.size;
    if (entry.kind != PTX_ENTRY) continue;
    std::string ptx(text, strnlen(text, entry.size));
    size_t target = ptx.find(".target sm_");
    if (target == std::string::npos || ptx.size() + 16 < entry.size) continue;
    int architecture = atoi(ptx.c_str() + target + strlen(".target sm_"));
    if (architecture > module.architecture) module = {std::move(ptx), architecture, {}};
  }
}

void set_rounding(Rounding mode) {
  constexpr int MODES[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  fesetround(MODES[mode]);
}

void place_variables(Module& module, const Kernel& kernel) {
  std::vector<const Variable*> fresh;
  for (const Variable& variable : kernel.variables) {
    u64& address = module.variables[variable.name];
    if (!address) {
      Region* region =
          allocate(variable.size, VARIABLE, "the variable " + variable_name(variable.name));
      if (!region) abort();
      memset(region->host, 0, variable.size);
      memcpy(region->host, variable.initial, variable.initial_size);
      address = region->begin;
      fresh.push_back(&variable);
    }
    *variable.address = address;
  }
  for (const Variable* variable : fresh) {
    for (const Relocation& relocation : variable->relocations) {
      u64 pointer = *relocation.target + relocation.addend;
      memcpy(find_region(*variable->address)->host + relocation.offset, &pointer, sizeof pointer);
    }
  }
}

// Sets either the symbol's kernel or its refusal.
void compile(Symbol& symbol) {
  if (symbol.module->ptx.empty()) {
    symbol.refusal = "device code without readable PTX (nvcc needs --no-compress and a PTX target)";
    return;
  }
  std::vector<char> answer(8192);
  int outcome =
      compiler(symbol.module->ptx.c_str(), symbol.mangled.c_str(), answer.data(), answer.size());
  answer.back() = 0;
  if (outcome != OPPARITY_SIM_COMPILED) {
    symbol.refusal =
        outcome == OPPARITY_SIM_UNSUPPORTED
            ? answer.data()
            : format("a kernel that the simulator failed to compile (%s)", answer.data());
    return;
  }
  void* library = dlopen(answer.data(), RTLD_NOW | RTLD_LOCAL);
  auto* kernel =
      static_cast<const Kernel*>(library ? dlsym(library, "opparity_sim_kernel") : nullptr);
  if (!kernel) {
    symbol.refusal = format("a kernel that the simulator failed to load (%s)", dlerror());
    return;
  }
  add_memory_services(*kernel);
  add_scheduler_services(*kernel->services);
  add_printing_services(*kernel->services);
  kernel->services->set_rounding = set_rounding;
  for (const SharedArray& array : kernel->shared) {
    symbol.shared_names.push_back(symbol.shared_names.empty()
                                      ? "the dynamic shared memory"
                                      : "the shared array " + variable_name(array.name));
  }
  symbol.kernel = kernel;
}

void add_symbol(void** module, const void* host_address, const char* mangled) {
  RuntimeLock lock;
  Symbol& symbol = symbols()[host_address] = Symbol();
  symbol.module = reinterpret_cast<Module*>(module);
  symbol.mangled = mangled;
}

}  // namespace

Symbol* find_symbol(const void* host_address) {
  auto found = symbols().find(host_address);
  if (found == symbols().end()) return nullptr;
  Symbol& symbol = found->second;
  if (symbol.name.empty()) symbol.name = function_name(symbol.mangled.c_str());
  return &symbol;
}

const Kernel* load(Symbol& symbol) {
  if (!symbol.kernel && symbol.refusal.empty()) compile(symbol);
  if (!symbol.kernel) {
    report("unsupported", "unsupported", symbol.refusal, {symbol.name.c_str()});
    return nullptr;
  }
  // Every time, since two modules with the same kernel share one shared object.
  place_variables(*symbol.module, *symbol.kernel);
  return symbol.kernel;
}

u64 variable_address(Symbol& symbol) {
  auto& variables = symbol.module->variables;
  if (!variables.count(symbol.mangled)) load(symbol);
  auto found = variables.find(symbol.mangled);
  return found == variables.end() ? 0 : found->second;
}

int architecture(const Symbol& symbol) { return symbol.module->architecture; }
int architecture() { return chosen_architecture ? chosen_architecture : registered_architecture; }

}  // namespace sim

using namespace sim;

void opparity_sim_set_compiler(opparity_sim_compiler callback) {
  RuntimeLock lock;
  compiler = callback ? callback : compile_with_command;
}

void opparity_sim_set_architecture(int compute_capability) {
  RuntimeLock lock;
  chosen_architecture = compute_capability;
}

#pragma GCC visibility push(default)
extern "C" {

void** __cudaRegisterFatBinary(void* wrapper) {
  RuntimeLock lock;
  auto* module = new Module;
  read_fat_binary(*static_cast<const FatBinaryWrapper*>(wrapper), *module);
  if (module->architecture) registered_architecture = module->architecture;
  return reinterpret_cast<void**>(module);
}

// A module is complete as soon as it is registered, and lives as long as the process.
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
char __cudaInitModule(void**) { return 1; }

void __cudaRegisterFunction(void** module, const char* host_function, char*, const char* mangled,
                            int, void*, void*, void*, void*, int*) {
  add_symbol(module, host_function, mangled);
}

void __cudaRegisterVar(void** module, char* host_variable, char*, const char* mangled, int, size_t,
                       int, int) {
  add_symbol(module, host_variable, mangled);
}

}  // extern "C"
#pragma GCC visibility pop
