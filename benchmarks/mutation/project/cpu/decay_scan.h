// The recurrence h[t] = decay[t] * h[t - 1] + x[t], several channels at a time.

constexpr int64_t kLanes = 8;

void forward(const float* x, const float* decay, float* h, int64_t batch, int64_t steps,
             int64_t channels) {
  for (int64_t b = 0; b < batch; ++b) {
    for (int64_t first = 0; first < channels; first += kLanes) {
      const int64_t lanes = std::min(kLanes, channels - first);
      float state[kLanes] = {};
      for (int64_t t = 0; t < steps; ++t) {
        const int64_t at = (b * steps + t) * channels + first;
        for (int64_t l = 0; l < lanes; ++l) {
          state[l] = decay[at + l] * state[l] + x[at + l];
          h[at + l] = state[l];
        }
      }
    }
  }
}

void backward(const float* decay, const float* h, const float* dh, float* dx, float* ddecay,
              int64_t batch, int64_t steps, int64_t channels) {
  std::vector<float> carry(channels);
  for (int64_t b = 0; b < batch; ++b) {
    std::fill(carry.begin(), carry.end(), 0.0f);
    for (int64_t t = steps - 1; t >= 0; --t) {
      const int64_t at = (b * steps + t) * channels;
      for (int64_t c = 0; c < channels; ++c) {
        const float g = dh[at + c] + carry[c];
        dx[at + c] = g;
        ddecay[at + c] = t > 0 ? g * h[at - channels + c] : 0.0f;
        carry[c] = g * decay[at + c];
      }
    }
  }
}
