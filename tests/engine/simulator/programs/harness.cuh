// What the test programs share. They use only CUDA, so they also run on a real GPU.
#pragma once

#include <cuda_runtime.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

inline std::map<std::string, void (*)()>& cases() {
  static std::map<std::string, void (*)()> all;
  return all;
}

#define CASE(name)                                                  \
  static void case_##name();                                        \
  static bool added_##name = (cases()[#name] = case_##name, true);  \
  static void case_##name()

inline int failures = 0;

#define EXPECT(condition)                                                              \
  do {                                                                                 \
    if (!(condition) && failures++ < 5) printf("line %d: %s\n", __LINE__, #condition); \
  } while (0)

// An array on the device.
template <class T>
struct Array {
  T* data = nullptr;
  size_t size;

  explicit Array(size_t size) : size(size) {
    cudaMalloc(&data, size * sizeof(T));
    cudaMemset(data, 0, size * sizeof(T));
  }
  Array(const std::vector<T>& values) : Array(values.size()) {
    cudaMemcpy(data, values.data(), size * sizeof(T), cudaMemcpyHostToDevice);
  }
  Array(const Array&) = delete;
  ~Array() { cudaFree(data); }
  operator T*() const { return data; }

  std::vector<T> get() const {
    std::vector<T> values(size);
    cudaMemcpy(values.data(), data, size * sizeof(T), cudaMemcpyDeviceToHost);
    return values;
  }
};

template <class T, class Make>
std::vector<T> generate(size_t size, Make make) {
  std::vector<T> values(size);
  for (size_t i = 0; i < size; i++) values[i] = T(make(int(i)));
  return values;
}

// 1, 2, 3 and so on.
template <class T = int>
std::vector<T> counting(size_t size) {
  return generate<T>(size, [](int i) { return i + 1; });
}

inline unsigned scramble(unsigned i) {
  i = (i + 1) * 2654435761u;
  return (i ^ i >> 15) * 2246822519u >> 4;
}

// Runs the cases that the arguments name, or else all. Exits with 1 if an expectation failed.
inline int run_cases(int count, char** arguments) {
  std::vector<std::string> names(arguments + 1, arguments + count);
  if (names.empty()) {
    for (const auto& entry : cases()) names.push_back(entry.first);
  }
  bool failed = false;
  for (const std::string& name : names) {
    failures = 0;
    cases().at(name)();
    cudaError_t error = cudaDeviceSynchronize();
    if (!error) error = cudaGetLastError();
    printf("%s: %s\n", name.c_str(), error ? cudaGetErrorName(error) : failures ? "wrong" : "ok");
    failed |= error || failures;
  }
  return failed;
}
