// The mean of each bag's rows of a table, without the padding id. An empty bag gives zeros.

inline int64_t members(const int64_t* bag, int64_t length, int64_t padding) {
  int64_t count = 0;
  for (int64_t j = 0; j < length; ++j) {
    if (bag[j] != padding) count += 1;
  }
  return count;
}

void forward(const float* table, const int64_t* ids, float* y, int64_t bags, int64_t length,
             int64_t dim, int64_t padding) {
  for (int64_t b = 0; b < bags; ++b) {
    const int64_t* bag = ids + b * length;
    float* out = y + b * dim;
    std::fill(out, out + dim, 0.0f);
    for (int64_t j = 0; j < length; ++j) {
      if (bag[j] == padding) continue;
      for (int64_t c = 0; c < dim; ++c) {
        out[c] += table[bag[j] * dim + c];
      }
    }
    const int64_t count = members(bag, length, padding);
    if (count > 1) {
      for (int64_t c = 0; c < dim; ++c) {
        out[c] /= count;
      }
    }
  }
}

void backward(const int64_t* ids, const float* dy, float* dtable, int64_t entries, int64_t bags,
              int64_t length, int64_t dim, int64_t padding) {
  std::fill(dtable, dtable + entries * dim, 0.0f);
#pragma omp parallel for
  for (int64_t b = 0; b < bags; ++b) {
    const int64_t* bag = ids + b * length;
    const float share = 1.0f / std::max<int64_t>(members(bag, length, padding), 1);
    for (int64_t j = 0; j < length; ++j) {
      if (bag[j] == padding) continue;
      for (int64_t c = 0; c < dim; ++c) {
#pragma omp atomic
        dtable[bag[j] * dim + c] += share * dy[b * dim + c];
      }
    }
  }
}
