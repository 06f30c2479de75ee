// A causal depthwise convolution over time, with a fast path for four adjacent taps.

inline float one_step(const float* in, const float* w, int64_t t, int64_t taps, int64_t dilation) {
  float sum = 0.0f;
  for (int64_t j = 0; j < taps; ++j) {
    const int64_t source = t - (taps - 1 - j) * dilation;
    if (source >= 0) sum += w[j] * in[source];
  }
  return sum;
}

void forward(const float* x, const float* weight, const float* bias, float* y, int64_t batch,
             int64_t channels, int64_t steps, int64_t taps, int64_t dilation) {
  for (int64_t row = 0; row < batch * channels; ++row) {
    const int64_t c = row % channels;
    const float* in = x + row * steps;
    const float* w = weight + c * taps;
    float* out = y + row * steps;
    const int64_t head = taps == 4 && dilation == 1 ? std::min<int64_t>(3, steps) : steps;
    for (int64_t t = 0; t < head; ++t) {
      out[t] = bias[c] + one_step(in, w, t, taps, dilation);
    }
    for (int64_t t = head; t < steps; ++t) {
      out[t] = bias[c] + (w[0] * in[t - 3] + w[1] * in[t - 2] + w[2] * in[t - 1] + w[3] * in[t]);
    }
  }
}

void backward(const float* x, const float* weight, const float* dy, float* dx, float* dweight,
              float* dbias, int64_t batch, int64_t channels, int64_t steps, int64_t taps,
              int64_t dilation) {
  std::fill(dx, dx + batch * channels * steps, 0.0f);
  std::vector<double> sums(taps);
#pragma omp parallel for firstprivate(sums)
  for (int64_t c = 0; c < channels; ++c) {
    std::fill(sums.begin(), sums.end(), 0.0);
    double bias_sum = 0.0;
    for (int64_t b = 0; b < batch; ++b) {
      const int64_t start = (b * channels + c) * steps;
      for (int64_t t = 0; t < steps; ++t) {
        bias_sum += dy[start + t];
      }
      for (int64_t j = 0; j < taps; ++j) {
        const int64_t lag = (taps - 1 - j) * dilation;
        for (int64_t t = lag; t < steps; ++t) {
          sums[j] += dy[start + t] * x[start + t - lag];
          dx[start + t - lag] += dy[start + t] * weight[c * taps + j];
        }
      }
    }
    for (int64_t j = 0; j < taps; ++j) {
      dweight[c * taps + j] = sums[j];
    }
    dbias[c] = bias_sum;
  }
}
