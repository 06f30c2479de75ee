// Functions with paths that ordinary sizes do not take. A test reads the comments at lines' ends.
#include <algorithm>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#define OP(name) extern "C" void name(int64_t n, int64_t d, int64_t k, int mode, const float* x)

constexpr int kHidden = 768;
volatile int sink;

static bool fits_a_tile(int64_t n, int64_t d) { return n % 48 == 0 && d > 300; }

[[noreturn]] static void refuse(const std::string& why) { throw std::runtime_error(why); }

OP(aligned_and_wide) {
  if (n % 64 == 0 && d >= 256) {
    sink = 1;  // hidden
  }
}

OP(one_width) {
  if (d == kHidden) {
    sink = 1;  // hidden
  }
}

OP(many_wide_rows) {
  if (n > 5000 && d % 8 == 0 && d > 16) {
    sink = 1;  // hidden
  }
}

OP(in_proportion) {
  if (d == 3 * k && k >= 100) {
    sink = 1;  // hidden
  }
}

OP(by_width) {
  switch (d) {
    case 24:
      sink = 1;  // hidden
      break;
    case 40:
      sink = 2;  // hidden
      break;
    case 5120:
      sink = 3;  // hidden
      break;
  }
}

OP(many_blocks) {
  const int64_t blocks = (n * d + 255) / 256;
  if (blocks > 1200) {
    sink = 1;  // hidden
  }
}

OP(exact_product) {
  if (n * d * sizeof(float) == 48 * 1024) {
    sink = 1;  // hidden
  }
}

OP(by_a_helper) {
  if (fits_a_tile(n, d)) {
    sink = 1;  // hidden
  }
}

OP(by_flags) {
  const bool wide = d > 600, tall = n == 96, deep = k % 5 == 4;
  if (wide & tall & deep) {
    sink = 1;  // hidden
  }
}

OP(nested) {
  if (d % 96 == 0) {
    if (d % 7 == 0 && (n + k) == 333) {
      sink = 1;  // hidden
    }
  }
}

OP(after_a_rare_arm) {
  const int64_t head = k == 4 ? std::min<int64_t>(3, d) : d;
  for (int64_t i = head; i < d; ++i) {
    sink = 1;  // hidden
  }
}

OP(by_mode) {
  if (mode == 7 && d == 100) {
    sink = 1;  // hidden
  }
}

OP(by_value) {
  for (int i = 0; i < 64; ++i) {
    if (x[i] > 88.f && x[i] < 88.5f) {
      sink = 1;  // hidden
    }
  }
}

OP(with_several_cores) {
  if (d > 600000 && std::thread::hardware_concurrency() > 0) {
    sink = 1;  // hidden
  }
}

OP(picks_its_threads) {
  sink = d > 600000 ? std::thread::hardware_concurrency() : 1;
  if (std::thread::hardware_concurrency() == 0) {
    sink = 1;
  }
}

OP(sets_a_flag) { sink = d > 600000; }

OP(plain) {
  std::vector<std::string> names(2, "a name that is too long to be stored in place");
  if (n < 0) throw std::runtime_error("negative: " + std::to_string(n));
  if (d > 100000) {
    sink = 1;
    refuse("too wide");
  }
  for (int64_t i = 0; i < d; ++i) sink = i;
}

static void unreachable_helper() {
  sink = 1;  // missed
}

OP(out_of_reach) {
  if (n > 100'000'000) {
    sink = 2;              // missed
    unreachable_helper();  // missed
  }
  sink = d > 200'000'000 ? 1 : 2;  // partial
}
