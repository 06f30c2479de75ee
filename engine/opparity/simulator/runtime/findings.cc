// Writes each finding as one line of JSON.
#include "findings.h"

#include <cxxabi.h>
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <unordered_set>

#include "opparity_sim.h"

namespace sim {
namespace {

constexpr size_t LONGEST_NAME = 200;

struct Log {
  std::mutex mutex;
  std::string path;
  std::unordered_set<std::string> written;
};

// Never destroyed, like all the runtime's state: an op's static objects call it during exit.
Log& the_log() {
  static Log& log = *new Log;
  return log;
}

void append(const char* path, const std::string& line) {
  if (!path || !*path) {
    fputs(line.c_str(), stderr);
    return;
  }
  int file = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);
  ssize_t written = -1;
  if (file >= 0) {
    do written = write(file, line.data(), line.size());
    while (written < 0 && errno == EINTR);
    close(file);
  }
  // A finding that is lost would look like a pass.
  if (written != ssize_t(line.size())) {
    fprintf(stderr, "cuda-sim cannot write this finding to %s: %s", path, line.c_str());
    abort();
  }
}

std::string triple(const u32* values) {
  return format("[%u, %u, %u]", values[0], values[1], values[2]);
}

std::string demangle(const char* symbol) {
  // Without this test, a variable named `d` would become "double".
  if (symbol[0] != '_' || symbol[1] != 'Z') return symbol;
  char* demangled = abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr);
  std::string name = demangled ? demangled : symbol;
  free(demangled);
  return name;
}

}  // namespace

std::string format(const char* pattern, ...) {
  va_list arguments;
  va_start(arguments, pattern);
  char* text = nullptr;
  if (vasprintf(&text, pattern, arguments) < 0) abort();
  va_end(arguments);
  std::string result = text;
  free(text);
  return result;
}

std::string json_string(const std::string& text) {
  std::string quoted = "\"";
  for (unsigned char letter : text) {
    if (letter < ' ' || letter == '"' || letter == '\\') {
      quoted += format("\\u%04x", letter);
    } else {
      quoted += letter;
    }
  }
  return quoted + '"';
}

std::string function_name(const char* symbol) {
  std::string name = demangle(symbol);
  if (name.compare(0, 5, "void ") == 0) name.erase(0, 5);
  if (!name.empty() && name.back() == ')') {
    size_t at = name.size();
    int depth = 0;
    do {
      at--;
      depth += (name[at] == ')') - (name[at] == '(');
    } while (depth > 0 && at > 0);
    name.erase(at);
  }
  return name.size() > LONGEST_NAME ? name.substr(0, LONGEST_NAME) + "..." : name;
}

std::string variable_name(const char* symbol) {
  std::string name = demangle(symbol);
  size_t colon = name.rfind(':');
  return colon == std::string::npos ? name : name.substr(colon + 1);
}

void report(const char* kind, const char* check, const std::string& what, Place place) {
  const Site* site = place.site && place.site->line ? place.site : nullptr;
  std::string head =
      format("{\"kind\": %s, \"check\": %s", json_string(kind).c_str(), json_string(check).c_str());
  std::string text = ", \"what\": " + json_string(what);
  std::string source = ", \"kernel\": " + (place.kernel ? json_string(place.kernel) : "null");
  source +=
      site ? format(", \"file\": %s, \"line\": %u", json_string(site->file).c_str(), site->line)
           : ", \"file\": null, \"line\": null";
  std::string threads = ", \"block\": null, \"thread\": null";
  if (place.thread) {
    threads = ", \"block\": " + triple(place.thread->block->ctaid) +
              ", \"thread\": " + triple(place.thread->tid);
  }

  Log& log = the_log();
  std::lock_guard<std::mutex> lock(log.mutex);
  if (!log.written.insert(head + source + (place.thread ? "" : text)).second) return;
  const char* path = log.path.empty() ? getenv("OPPARITY_SIM_FINDINGS") : log.path.c_str();
  append(path, head + text + source + threads + "}\n");
}

void forget_findings() {
  std::lock_guard<std::mutex> lock(the_log().mutex);
  the_log().written.clear();
}

}  // namespace sim

void opparity_sim_set_findings_file(const char* path) {
  std::lock_guard<std::mutex> lock(sim::the_log().mutex);
  sim::the_log().path = path ? path : "";
  sim::the_log().written.clear();
}

void opparity_sim_report(const char* kind, const char* check, const char* what) {
  sim::report(kind, check, what);
}
