#include "data/batching.h"

namespace temper::data {
namespace {

using registry::NoParams;

int64_t TokenBudget(BatchLimits limits) {
  return limits.micro_batch_size * limits.cutoff_len;
}

absl::StatusOr<Fits> ByRowCount(const NoParams& /*params*/,
                                BatchLimits limits) {
  return [limits](const Fill& fill) {
    return fill.rows <= limits.micro_batch_size;
  };
}

absl::StatusOr<Fits> ByLongestRow(const NoParams& /*params*/,
                                  BatchLimits limits) {
  return [limits](const Fill& fill) {
    return fill.rows * fill.longest_row <= TokenBudget(limits);
  };
}

absl::StatusOr<Fits> ByTokenCount(const NoParams& /*params*/,
                                  BatchLimits limits) {
  return
      [limits](const Fill& fill) { return fill.tokens <= TokenBudget(limits); };
}

}  // namespace

const BatchingFamily& BatchingStrategies() {
  static const auto* const kFamily = new BatchingFamily(
      {.name = "batching",
       .key = "batching_strategy",
       .default_plugin = "normal"},
      {
          {"normal", "Takes micro_batch_size rows.", &ByRowCount},
          {"padding_free", "The same as normal, since no strategy pads.",
           &ByRowCount},
          {"dynamic_batching",
           "Takes rows while their count times the longest is within "
           "micro_batch_size * cutoff_len.",
           &ByLongestRow},
          {"dynamic_padding_free",
           "Takes rows while their tokens are within micro_batch_size * "
           "cutoff_len.",
           &ByTokenCount},
      });
  return *kFamily;
}

}  // namespace temper::data
