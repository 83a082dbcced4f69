// The `batching` plugins: how many consecutive rows make a micro-batch.

#ifndef TEMPER_DATA_BATCHING_H_
#define TEMPER_DATA_BATCHING_H_

#include <cstdint>
#include <functional>

#include "registry/family.h"

namespace temper::data {

struct BatchLimits {
  int64_t micro_batch_size = 1;
  int64_t cutoff_len = 1;
};

// The rows that a micro-batch would hold. A pair is one row.
struct Fill {
  int64_t rows = 0;
  int64_t tokens = 0;
  int64_t longest_row = 0;
};

// Says whether those rows may share a micro-batch. A lone row always may.
using Fits = std::function<bool(const Fill&)>;

using BatchingFamily = registry::Family<Fits, BatchLimits>;

const BatchingFamily& BatchingStrategies();

}  // namespace temper::data

#endif  // TEMPER_DATA_BATCHING_H_
