// The keys that say where and how a rank computes.

#ifndef TEMPER_RUNTIME_CONFIG_H_
#define TEMPER_RUNTIME_CONFIG_H_

#include <cstdint>
#include <optional>
#include <string>

#include "base/status.h"
#include "registry/fields.h"
#include "registry/value.h"

namespace temper::runtime {

struct ComputeConfig {
  std::string device = "auto";
  std::optional<int> nproc_per_node;
  std::optional<int> threads;
  std::string cpu_isa = "auto";
  bool bf16 = true;
  registry::Value kernel_config;
  registry::Value dist_config;
  // auto, true or false.
  registry::Value enable_activation_checkpointing =
      registry::Value::Plain("auto");
  int64_t max_tokens_per_pass = 4096;
  int batching_workers = 16;
  std::string flash_attn = "sdpa";
  bool full_determinism = false;

  void Declare(registry::Fields& f);
  // Returns nothing for `auto`.
  absl::StatusOr<std::optional<bool>> Recomputation() const;
};

}  // namespace temper::runtime

#endif  // TEMPER_RUNTIME_CONFIG_H_
