// The mean Huber loss. Threads sum whole chunks.

constexpr int64_t kChunk = 1024;

inline double loss_of(float error, float delta) {
  const double size = std::fabs(error);
  return size <= delta ? 0.5 * size * size : delta * (size - 0.5 * delta);
}

void forward(const float* x, const float* target, float* loss, int64_t count, float delta) {
  const int64_t chunks = (count + kChunk - 1) / kChunk;
  double total = 0.0;
#pragma omp parallel for reduction(+ : total)
  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    const int64_t end = std::min((chunk + 1) * kChunk, count);
    double sum = 0.0;
    for (int64_t i = chunk * kChunk; i < end; ++i) {
      sum += loss_of(x[i] - target[i], delta);
    }
    total += sum;
  }
  loss[0] = total / count;
}

void backward(const float* x, const float* target, const float* dloss, float* dx, float* dtarget,
              int64_t count, float delta) {
  const float scale = dloss[0] / count;
  for (int64_t i = 0; i < count; ++i) {
    float slope = x[i] - target[i];
    if (slope > delta) slope = delta;
    if (slope < -delta) slope = -delta;
    dx[i] = scale * slope;
    dtarget[i] = -dx[i];
  }
}
