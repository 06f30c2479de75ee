// The cosine of the angle between matching rows. Sums are unrolled by four, and kept in double.

inline double dot(const float* a, const float* b, int64_t width) {
  double partial[4] = {};
  int64_t i = 0;
  for (; i + 4 <= width; i += 4) {
    for (int64_t lane = 0; lane < 4; ++lane) {
      partial[lane] += static_cast<double>(a[i + lane]) * b[i + lane];
    }
  }
  double sum = (partial[0] + partial[1]) + (partial[2] + partial[3]);
  for (; i < width; ++i) {
    sum += static_cast<double>(a[i]) * b[i];
  }
  return sum;
}

void forward(const float* a, const float* b, float* y, int64_t rows, int64_t width, float eps) {
  for (int64_t r = 0; r < rows; ++r) {
    const float* u = a + r * width;
    const float* v = b + r * width;
    y[r] = dot(u, v, width) / std::sqrt((dot(u, u, width) + eps) * (dot(v, v, width) + eps));
  }
}

void backward(const float* a, const float* b, const float* dy, float* da, float* db, int64_t rows,
              int64_t width, float eps) {
  for (int64_t r = 0; r < rows; ++r) {
    const float* u = a + r * width;
    const float* v = b + r * width;
    const double uu = dot(u, u, width) + eps;
    const double vv = dot(v, v, width) + eps;
    const double uv = dot(u, v, width);
    const double scale = dy[r] / std::sqrt(uu * vv);
    for (int64_t i = 0; i < width; ++i) {
      da[r * width + i] = scale * (v[i] - uv / uu * u[i]);
      db[r * width + i] = scale * (u[i] - uv / vv * v[i]);
    }
  }
}
