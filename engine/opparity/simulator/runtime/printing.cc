// Reads the strings and arguments of a kernel's printf or failed assert, with the usual checks.
#include "printing.h"

#include <driver_types.h>

#include <cstdio>
#include <cstring>

#include "accesses.h"
#include "findings.h"
#include "scheduler.h"

namespace sim {
namespace {

class Reader {
 public:
  Reader(Thread* thread, u32 site) : thread_(thread), site_(site) {}

  // Reads the next value at or after `address`, and moves that on.
  template <class T>
  T next(u64& address) {
    address = (address + sizeof(T) - 1) / sizeof(T) * sizeof(T);
    Access access = {u16(site_), sizeof(T), sizeof(T), 0xFF, PLAIN, 0, 0};
    T value;
    memcpy(&value, read_checked(thread_, address, access), sizeof value);
    address += sizeof(T);
    return value;
  }

  std::string string(u64 address) {
    if (!address) return "(null)";
    std::string text;
    while (char letter = next<char>(address)) text += letter;
    return text;
  }

 private:
  Thread* thread_;
  u32 site_;
};

u32 print(Thread* thread, u64 pattern_address, u64 arguments, u32 site) {
  Reader reader(thread, site);
  std::string pattern = reader.string(pattern_address), text;
  u32 count = 0;
  for (size_t at = 0; at < pattern.size(); at++) {
    if (pattern[at] != '%' || pattern[++at] == '%') {
      text += pattern[at];
      continue;
    }
    std::string field = "%";
    for (; at < pattern.size() && strchr("#0- +.123456789*hlz", pattern[at]); at++) {
      field +=
          pattern[at] == '*' ? std::to_string(reader.next<s32>(arguments)) : pattern.substr(at, 1);
    }
    if (at == pattern.size()) break;
    char conversion = pattern[at];
    bool wide = conversion == 'p' || field.find_first_of("lz") != std::string::npos;
    field += conversion;
    if (conversion == 's' && !wide) {
      text += format(field.c_str(), reader.string(reader.next<u64>(arguments)).c_str());
    } else if (strchr("aAeEfFgG", conversion)) {
      text += format(field.c_str(), reader.next<f64>(arguments));
    } else if (strchr("diouxXp", conversion) || (conversion == 'c' && !wide)) {
      text += wide ? format(field.c_str(), reader.next<u64>(arguments))
                   : format(field.c_str(), reader.next<u32>(arguments));
    } else {
      text += field;
      continue;
    }
    count++;
  }
  fwrite(text.data(), 1, text.size(), stdout);
  fflush(stdout);
  return count;
}

void assertion_failed(Thread* thread, u64 message, u32 site) {
  fail(running(thread), cudaErrorAssert, "trap",
       "The assertion `" + Reader(thread, site).string(message) + "` failed.", site);
}

}  // namespace

void add_printing_services(Services& services) {
  services.print = print;
  services.assertion_failed = assertion_failed;
}

}  // namespace sim
