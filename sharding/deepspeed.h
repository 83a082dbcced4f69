// Reads DeepSpeed's JSON files. DeepSpeed itself never runs.

#ifndef TEMPER_SHARDING_DEEPSPEED_H_
#define TEMPER_SHARDING_DEEPSPEED_H_

#include <filesystem>

#include "base/status.h"
#include "sharding/strategy.h"

namespace temper::sharding {

// Maps ZeRO stage 0 to replication, 1 and 2 to shards that are gathered once a
// micro-batch, and 3 to shards that are gathered again for backward. The note
// says so, and names the file's tuning keys, which have no counterpart.
//
// Refuses by line and key: fp16, an optimiser or scheduler, NVMe offload, an
// unknown key, and a batch size, clipping or bf16 value that is neither "auto"
// nor the run's.
absl::StatusOr<Strategy> ReadDeepSpeedFile(const std::filesystem::path& path,
                                           const RunSettings& run);

}  // namespace temper::sharding

#endif  // TEMPER_SHARDING_DEEPSPEED_H_
