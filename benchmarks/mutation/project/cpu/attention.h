// Scaled dot-product attention. The forward pass takes the keys in blocks, with a running maximum.

constexpr int64_t kBlock = 16;

inline float dot(const float* a, const float* b, int64_t dim) {
  float sum = 0.0f;
  for (int64_t c = 0; c < dim; ++c) {
    sum += a[c] * b[c];
  }
  return sum;
}

inline void attend(const float* query, const float* k, const float* v, float* out, int64_t visible,
                   int64_t dim) {
  const float scale = 1.0f / std::sqrt(static_cast<float>(dim));
  float peak = -INFINITY;
  float total = 0.0f;
  std::fill(out, out + dim, 0.0f);
  for (int64_t first = 0; first < visible; first += kBlock) {
    const int64_t count = std::min(kBlock, visible - first);
    float scores[kBlock];
    float raised = peak;
    for (int64_t j = 0; j < count; ++j) {
      scores[j] = dot(query, k + (first + j) * dim, dim) * scale;
      raised = std::max(raised, scores[j]);
    }
    if (raised == -INFINITY) continue;
    const float shrink = std::exp(peak - raised);
    total *= shrink;
    for (int64_t c = 0; c < dim; ++c) {
      out[c] *= shrink;
    }
    for (int64_t j = 0; j < count; ++j) {
      const float weight = std::exp(scores[j] - raised);
      total += weight;
      for (int64_t c = 0; c < dim; ++c) {
        out[c] += weight * v[(first + j) * dim + c];
      }
    }
    peak = raised;
  }
  for (int64_t c = 0; c < dim; ++c) {
    out[c] /= total;
  }
}

void forward(const float* q, const float* k, const float* v, float* out, int64_t batch,
             int64_t queries, int64_t keys, int64_t dim, bool causal) {
  for (int64_t b = 0; b < batch; ++b) {
    for (int64_t i = 0; i < queries; ++i) {
      const int64_t visible = causal ? std::min(i + 1, keys) : keys;
      const int64_t row = (b * queries + i) * dim;
      attend(q + row, k + b * keys * dim, v + b * keys * dim, out + row, visible, dim);
    }
  }
}

void backward(const float* q, const float* k, const float* v, const float* dout, float* dq,
              float* dk, float* dv, int64_t batch, int64_t queries, int64_t keys, int64_t dim,
              bool causal) {
  const float scale = 1.0f / std::sqrt(static_cast<float>(dim));
  std::fill(dq, dq + batch * queries * dim, 0.0f);
  std::fill(dk, dk + batch * keys * dim, 0.0f);
  std::fill(dv, dv + batch * keys * dim, 0.0f);
  std::vector<float> p(keys);
#pragma omp parallel for firstprivate(p)
  for (int64_t b = 0; b < batch; ++b) {
    for (int64_t i = 0; i < queries; ++i) {
      const int64_t visible = causal ? std::min(i + 1, keys) : keys;
      const int64_t row = (b * queries + i) * dim;
      float peak = -INFINITY;
      for (int64_t j = 0; j < visible; ++j) {
        p[j] = dot(q + row, k + (b * keys + j) * dim, dim) * scale;
        peak = std::max(peak, p[j]);
      }
      double total = 0.0;
      double expected = 0.0;
      for (int64_t j = 0; j < visible; ++j) {
        p[j] = std::exp(p[j] - peak);
        total += p[j];
        expected += static_cast<double>(p[j]) * dot(dout + row, v + (b * keys + j) * dim, dim);
      }
      for (int64_t j = 0; j < visible; ++j) {
        const int64_t key = (b * keys + j) * dim;
        const float weight = p[j] / total;
        const float dscore = weight * (dot(dout + row, v + key, dim) - expected / total) * scale;
        for (int64_t c = 0; c < dim; ++c) {
          dv[key + c] += weight * dout[row + c];
          dq[row + c] += dscore * k[key + c];
          dk[key + c] += dscore * q[row + c];
        }
      }
    }
  }
}
