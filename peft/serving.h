// What it takes for an adapter to be served faithfully by SGLang.

#ifndef TEMPER_PEFT_SERVING_H_
#define TEMPER_PEFT_SERVING_H_

#include <string>
#include <string_view>
#include <vector>

#include "peft/adapter_plan.h"

namespace temper::peft {

// Returns SGLang's name for a module's path or name: "qkv_proj" for
// "model.layers.0.self_attn.q_proj".
std::string NormalizeModuleName(std::string_view path);

// Returns the plan without rsLoRA and `alpha_pattern`, which SGLang ignores,
// and with a regular expression for the targets spelt out as their paths. It is
// the same function if each module's B is multiplied by its scale in `plan`
// over its scale in the result. Tensor names, shapes and order do not change.
AdapterPlan FoldScales(AdapterPlan plan);

// Returns a sentence for each setting that SGLang ignores or refuses. For a run
// that exports folded scales, pass FoldScales(plan).
std::vector<std::string> ServingWarnings(const AdapterPlan& plan);

}  // namespace temper::peft

#endif  // TEMPER_PEFT_SERVING_H_
