// Max pooling of planes without padding, with a fast path for halving.

inline int64_t position_of_max(const float* plane, int64_t top, int64_t left, int64_t width,
                               int64_t window) {
  float best = -INFINITY;
  int64_t found = top * width + left;
  for (int64_t i = top; i < top + window; ++i) {
    for (int64_t j = left; j < left + window; ++j) {
      if (plane[i * width + j] > best) {
        best = plane[i * width + j];
        found = i * width + j;
      }
    }
  }
  return found;
}

void forward(const float* x, float* y, int64_t planes, int64_t height, int64_t width,
             int64_t window, int64_t stride) {
  const int64_t out_h = (height - window) / stride + 1;
  const int64_t out_w = (width - window) / stride + 1;
  for (int64_t p = 0; p < planes; ++p) {
    const float* plane = x + p * height * width;
    for (int64_t i = 0; i < out_h; ++i) {
      float* out = y + (p * out_h + i) * out_w;
      if (window == 2 && stride == 2) {
        const float* upper = plane + 2 * i * width;
        const float* lower = upper + width;
        for (int64_t j = 0; j < out_w; ++j) {
          const float even = std::max(upper[2 * j], lower[2 * j]);
          const float odd = std::max(upper[2 * j + 1], lower[2 * j + 1]);
          out[j] = std::max(even, odd);
        }
        continue;
      }
      for (int64_t j = 0; j < out_w; ++j) {
        out[j] = plane[position_of_max(plane, i * stride, j * stride, width, window)];
      }
    }
  }
}

void backward(const float* x, const float* dy, float* dx, int64_t planes, int64_t height,
              int64_t width, int64_t window, int64_t stride) {
  const int64_t out_h = (height - window) / stride + 1;
  const int64_t out_w = (width - window) / stride + 1;
  std::fill(dx, dx + planes * height * width, 0.0f);
  for (int64_t p = 0; p < planes; ++p) {
    const int64_t start = p * height * width;
    for (int64_t i = 0; i < out_h; ++i) {
      for (int64_t j = 0; j < out_w; ++j) {
        const int64_t at = position_of_max(x + start, i * stride, j * stride, width, window);
        dx[start + at] += dy[(p * out_h + i) * out_w + j];
      }
    }
  }
}
