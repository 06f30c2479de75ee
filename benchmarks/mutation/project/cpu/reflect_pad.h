// Pads each row with its mirror image, which leaves out the edge itself.

void forward(const float* x, float* y, int64_t rows, int64_t width, int64_t left, int64_t right) {
  const int64_t padded = left + width + right;
  for (int64_t r = 0; r < rows; ++r) {
    const float* in = x + r * width;
    float* out = y + r * padded;
    for (int64_t i = 0; i < left; ++i) {
      out[i] = in[left - i];
    }
    std::memcpy(out + left, in, width * sizeof(float));
    for (int64_t i = 0; i < right; ++i) {
      out[left + width + i] = in[width - 2 - i];
    }
  }
}

void backward(const float* dy, float* dx, int64_t rows, int64_t width, int64_t left,
              int64_t right) {
  const int64_t padded = left + width + right;
  std::fill(dx, dx + rows * width, 0.0f);
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t i = 0; i < padded; ++i) {
      int64_t source = i - left;
      if (source < 0) source = -source;
      if (source >= width) source = 2 * (width - 1) - source;
      dx[r * width + source] += dy[r * padded + i];
    }
  }
}
