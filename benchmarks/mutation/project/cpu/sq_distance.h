// The squared distance between every row of a and every row of b, in tiles.

constexpr int64_t kTile = 32;

constexpr int64_t kDepth = 128;

inline float squared(const float* u, const float* v, int64_t begin, int64_t end) {
  float sum = 0.0f;
  for (int64_t c = begin; c < end; ++c) {
    const float gap = u[c] - v[c];
    sum += gap * gap;
  }
  return sum;
}

void forward(const float* a, const float* b, float* y, int64_t n, int64_t m, int64_t dim) {
  std::fill(y, y + n * m, 0.0f);
#pragma omp parallel for
  for (int64_t top = 0; top < n; top += kTile) {
    for (int64_t left = 0; left < m; left += kTile) {
      for (int64_t begin = 0; begin < dim; begin += kDepth) {
        const int64_t end = std::min(begin + kDepth, dim);
        for (int64_t i = top; i < std::min(top + kTile, n); ++i) {
          for (int64_t j = left; j < std::min(left + kTile, m); ++j) {
            y[i * m + j] += squared(a + i * dim, b + j * dim, begin, end);
          }
        }
      }
    }
  }
}

void backward(const float* a, const float* b, const float* dy, float* da, float* db, int64_t n,
              int64_t m, int64_t dim) {
  std::fill(da, da + n * dim, 0.0f);
  std::fill(db, db + m * dim, 0.0f);
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = 0; j < m; ++j) {
      const float g = 2.0f * dy[i * m + j];
      for (int64_t c = 0; c < dim; ++c) {
        const float pull = g * (a[i * dim + c] - b[j * dim + c]);
        da[i * dim + c] += pull;
        db[j * dim + c] -= pull;
      }
    }
  }
}
