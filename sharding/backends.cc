#include "sharding/backends.h"

#include "io/environment.h"
#include "sharding/deepspeed.h"

namespace temper::sharding {
namespace {

struct Fsdp2Params {
  Strategy strategy;

  void Declare(registry::Fields& f) {
    f.Add("reshard_after_forward", &strategy.reshard_after_forward,
          "Frees each unit after forward and gathers it again for backward. "
          "False gathers once, and holds the whole model meanwhile.");
    f.Add("offload_params", &strategy.offload_params,
          "Keeps shards in the CPU's memory. Moot when the CPU computes.");
    f.Add("pin_memory", &strategy.pin_memory,
          "Pins the memory of offloaded shards.");
    f.Inert("dcp_path", "null",
            "Each rank reads its own shards from the model's safetensors.");
  }
};

struct DeepSpeedParams {
  std::string config_file;

  void Declare(registry::Fields& f) {
    f.Add("config_file", &config_file, "The path of a DeepSpeed JSON file.")
        .Required();
  }
};

absl::StatusOr<Strategy> Fsdp2(const Fsdp2Params& params,
                               const RunSettings& /*run*/) {
  return params.strategy;
}

absl::StatusOr<Strategy> Ddp(const registry::NoParams& /*params*/,
                             const RunSettings& /*run*/) {
  return Strategy{.shard = false, .reshard_after_forward = false};
}

absl::StatusOr<Strategy> DeepSpeed(const DeepSpeedParams& params,
                                   const RunSettings& run) {
  return ReadDeepSpeedFile(io::ExpandHome(params.config_file), run);
}

}  // namespace

const BackendFamily& Backends() {
  static const auto* const kFamily = new BackendFamily(
      {.name = "distributed", .key = "dist_config", .default_plugin = "fsdp2"},
      {
          {"fsdp2",
           "Divides parameters, gradients and optimiser state among the ranks.",
           &Fsdp2},
          {"ddp", "Keeps the whole model on every rank.", &Ddp},
          {"deepspeed",
           "Reads a DeepSpeed file, and runs its ZeRO stage as `ddp` or "
           "`fsdp2`.",
           &DeepSpeed},
      });
  return *kFamily;
}

}  // namespace temper::sharding
