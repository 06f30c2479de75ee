// Bilinear resizing of planes, with a copy where the size does not change.

inline double source_of(int64_t index, int64_t in_size, int64_t out_size, bool align_corners) {
  if (align_corners) {
    return out_size > 1 ? static_cast<double>(index) * (in_size - 1) / (out_size - 1) : 0.0;
  }
  return std::max((index + 0.5) * in_size / out_size - 0.5, 0.0);
}

void forward(const float* x, float* y, int64_t planes, int64_t in_h, int64_t in_w, int64_t out_h,
             int64_t out_w, bool align_corners) {
  if (in_h == out_h && in_w == out_w) {
    std::copy(x, x + planes * in_h * in_w, y);
    return;
  }
  for (int64_t p = 0; p < planes; ++p) {
    const float* plane = x + p * in_h * in_w;
    for (int64_t i = 0; i < out_h; ++i) {
      const double row = source_of(i, in_h, out_h, align_corners);
      const int64_t top = static_cast<int64_t>(row);
      const int64_t bottom = std::min(top + 1, in_h - 1);
      const double down = row - top;
      for (int64_t j = 0; j < out_w; ++j) {
        const double column = source_of(j, in_w, out_w, align_corners);
        const int64_t left = static_cast<int64_t>(column);
        const int64_t right = std::min(left + 1, in_w - 1);
        const double across = column - left;
        const float* above = plane + top * in_w;
        const float* below = plane + bottom * in_w;
        const double upper = (1.0 - across) * above[left] + across * above[right];
        const double lower = (1.0 - across) * below[left] + across * below[right];
        y[(p * out_h + i) * out_w + j] = (1.0 - down) * upper + down * lower;
      }
    }
  }
}

void backward(const float* dy, float* dx, int64_t planes, int64_t in_h, int64_t in_w,
              int64_t out_h, int64_t out_w, bool align_corners) {
  std::fill(dx, dx + planes * in_h * in_w, 0.0f);
  for (int64_t p = 0; p < planes; ++p) {
    float* plane = dx + p * in_h * in_w;
    for (int64_t i = 0; i < out_h; ++i) {
      const double row = source_of(i, in_h, out_h, align_corners);
      const int64_t top = static_cast<int64_t>(row);
      const int64_t bottom = top < in_h - 1 ? top + 1 : top;
      const double down = row - top;
      for (int64_t j = 0; j < out_w; ++j) {
        const double column = source_of(j, in_w, out_w, align_corners);
        const int64_t left = static_cast<int64_t>(column);
        const int64_t right = left < in_w - 1 ? left + 1 : left;
        const double across = column - left;
        const float g = dy[(p * out_h + i) * out_w + j];
        plane[top * in_w + left] += g * (1.0 - down) * (1.0 - across);
        plane[top * in_w + right] += g * (1.0 - down) * across;
        plane[bottom * in_w + left] += g * down * (1.0 - across);
        plane[bottom * in_w + right] += g * down * across;
      }
    }
  }
}
