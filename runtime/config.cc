#include "runtime/config.h"

namespace temper::runtime {

void ComputeConfig::Declare(registry::Fields& f) {
  f.Add("device", &device,
        "Where to compute. `auto` takes GPUs if this build can use any.")
      .OneOf({"auto", "cpu", "cuda"});
  f.Add("nproc_per_node", &nproc_per_node,
        "The ranks to start on this machine. By default `NPROC_PER_NODE`, "
        "else one a GPU, else 1.")
      .AtLeast(1)
      .AtMost(1024);
  f.Add("threads", &threads,
        "Compute threads for each rank. By default the local ranks share the "
        "cores equally.")
      .AtLeast(1)
      .AtMost(1024);
  f.Add("cpu_isa", &cpu_isa, "Caps the instructions that CPU kernels use.")
      .OneOf({"auto", "avx2", "avx512"});
  f.Add("bf16", &bf16,
        "Multiplies in bf16 where the hardware can. False is fp32 everywhere.");
  f.Add("kernel_config", &kernel_config, "The kernel set.").PluginOf("kernel");
  f.Add("dist_config", &dist_config, "How the model is sharded across ranks.")
      .PluginOf("distributed");
  f.Add("enable_activation_checkpointing", &enable_activation_checkpointing,
        "Recomputes each layer in backward: true, false, or `auto` for when "
        "the run would not fit otherwise.");
  f.Add("max_tokens_per_pass", &max_tokens_per_pass,
        "A GPU, or one of several ranks on CPUs, runs several micro-batches of "
        "a "
        "step in one pass, up to this many tokens and as far as memory allows. "
        "0 turns that off.")
      .AtLeast(0)
      .AtMost(1 << 24);
  f.Add("batching_workers", &batching_workers,
        "The maximum number of tokeniser threads.")
      .AtLeast(0);
  f.Add("flash_attn", &flash_attn, "Every value gives the same attention.")
      .OneOf({"eager", "sdpa", "flash_attention_2"});
  f.Add("full_determinism", &full_determinism,
        "Makes a run on GPUs repeat bit for bit on one set-up, at some cost in "
        "speed. A run on CPUs always does.");
}

absl::StatusOr<std::optional<bool>> ComputeConfig::Recomputation() const {
  const registry::Value& value = enable_activation_checkpointing;
  if (value.is_null() || value.text() == "auto") return std::nullopt;
  const absl::StatusOr<bool> wanted = value.AsBool();
  if (wanted.ok()) return *wanted;
  return value.Expected("enable_activation_checkpointing",
                        "true, false or auto");
}

}  // namespace temper::runtime
