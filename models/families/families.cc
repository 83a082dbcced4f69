#include "models/families/families.h"

#include <algorithm>
#include <set>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "models/families/gguf.h"
#include "nlohmann/json.hpp"

namespace temper::models {

using FamilyReader = absl::StatusOr<ModelSpec>(const io::Json& config);
FamilyReader ReadGemma3, ReadGemma4, ReadGemma4Unified, ReadGptOss, ReadGranite,
    ReadGraniteMoe, ReadLfm2, ReadLlama, ReadMinistral3, ReadMistral,
    ReadMixtral, ReadOlmo2, ReadOlmo3, ReadPhi3, ReadQwen2, ReadQwen3,
    ReadQwen3Moe, ReadQwen35, ReadQwen35Moe, ReadQwen3Vl, ReadSmolLm3,
    ReadWhisper;

using GgufReader = absl::StatusOr<GgufLayout>(const ModelSpec& spec);
GgufReader Gemma3Gguf, Gemma4Gguf, GptOssGguf, GraniteGguf, Lfm2Gguf, LlamaGguf,
    Ministral3Gguf, OlmoGguf, Phi3Gguf, Qwen2Gguf, Qwen3Gguf, Qwen3MoeGguf,
    Qwen35Gguf, SmolLm3Gguf;

namespace {

struct Family {
  std::string_view model_type;
  FamilyReader* read;
  // Null if llama.cpp lacks the family.
  GgufReader* gguf;
  // The published models, for the manual. Empty for a family that exists only
  // inside a multimodal model.
  std::string_view models;
  bool reads_per_layer_config = false;
};

constexpr Family kFamilies[] = {
    // clang-format off
    {"gemma3_text", &ReadGemma3, &Gemma3Gguf, "Gemma 3 270M and 1B"},
    {"gemma4_text", &ReadGemma4, &Gemma4Gguf, "The text part of Gemma 4", true},
    {"gemma4_unified_text", &ReadGemma4Unified, &Gemma4Gguf, "The text part of Gemma 4 12B", true},
    {"gpt_oss", &ReadGptOss, &GptOssGguf, "gpt-oss"},
    {"granite", &ReadGranite, &GraniteGguf, "Dense Granite"},
    {"granitemoe", &ReadGraniteMoe, &GraniteGguf, "Granite 3 with experts"},
    {"lfm2", &ReadLfm2, &Lfm2Gguf, "LFM2 and LFM2.5"},
    {"llama", &ReadLlama, &LlamaGguf, "Llama 2 and 3, SmolLM2"},
    {"ministral3", &ReadMinistral3, &Ministral3Gguf, "The text part of Ministral 3"},
    {"mistral", &ReadMistral, &LlamaGguf, "Mistral"},
    {"mixtral", &ReadMixtral, &LlamaGguf, "Mixtral"},
    {"olmo2", &ReadOlmo2, &OlmoGguf, "OLMo 2"},
    {"olmo3", &ReadOlmo3, &OlmoGguf, "OLMo 3"},
    {"phi3", &ReadPhi3, &Phi3Gguf, "Phi-3, Phi-3.5 and Phi-4"},
    {"qwen2", &ReadQwen2, &Qwen2Gguf, "Qwen2 and Qwen2.5"},
    {"qwen3", &ReadQwen3, &Qwen3Gguf, "Dense Qwen3"},
    {"qwen3_5_moe_text", &ReadQwen35Moe, &Qwen35Gguf, "The text part of Qwen3.5 with experts"},
    {"qwen3_5_text", &ReadQwen35, &Qwen35Gguf, "The text part of dense Qwen3.5"},
    {"qwen3_moe", &ReadQwen3Moe, &Qwen3MoeGguf, "Qwen3 with experts"},
    {"qwen3_vl_text", &ReadQwen3Vl, &Qwen3Gguf, ""},
    {"smollm3", &ReadSmolLm3, &SmolLm3Gguf, "SmolLM3"},
    {"whisper", &ReadWhisper, nullptr, "Whisper"},
    // clang-format on
};

// A multimodal model, whose `text_config` describes its language model.
struct Wrapper {
  std::string_view model_type;
  // The family, unless `text_config` names one.
  std::string_view text_type;
  std::string_view class_prefix;
  std::string_view models;
  std::string_view path = "model.language_model";
  // Whether its files name tensors as LLaVA's do.
  bool llava_names = false;
  bool has_classifier = false;
  // Whether its head applies the language model's cap on the logits.
  bool caps_logits = false;
};

constexpr Wrapper kWrappers[] = {
    {.model_type = "gemma3",
     .text_type = "gemma3_text",
     .class_prefix = "Gemma3",
     .models = "Gemma 3 from 4B",
     .llava_names = true,
     .has_classifier = true},
    {.model_type = "gemma4",
     .text_type = "gemma4_text",
     .class_prefix = "Gemma4",
     .models = "Gemma 4 E2B, E4B, 26B-A4B and 31B",
     .caps_logits = true},
    {.model_type = "gemma4_unified",
     .text_type = "gemma4_unified_text",
     .class_prefix = "Gemma4Unified",
     .models = "Gemma 4 12B",
     .caps_logits = true},
    {"idefics3", "llama", "Idefics3", "SmolVLM", "model.text_model"},
    {.model_type = "mistral3",
     .text_type = "mistral",
     .class_prefix = "Mistral3",
     .models = "Ministral 3, Mistral Small 3.1 and 3.2",
     .llava_names = true},
    {.model_type = "qwen3_5",
     .text_type = "qwen3_5_text",
     .class_prefix = "Qwen3_5",
     .models = "Dense Qwen3.5 and Qwen3.6",
     .has_classifier = true},
    {"qwen3_5_moe", "qwen3_5_moe_text", "Qwen3_5Moe",
     "Qwen3.5 and Qwen3.6 with experts"},
    {"qwen3_vl", "qwen3_vl_text", "Qwen3VL", "Dense Qwen3-VL"},
    {"smolvlm", "llama", "SmolVLM", "SmolVLM2", "model.text_model"},
};

// Refuses the keys that Transformers applies to a model of any family.
absl::Status CheckSharedKeys(const io::Json& config, bool has_encoder,
                             bool reads_per_layer_config) {
  // Transformers reads null as false, and applies true to an encoder too.
  if (const auto causal = config.find("is_causal");
      causal != config.end() && (has_encoder || *causal != true)) {
    return Refuse(
        "is_causal is %s, which changes the tokens that attention sees and is "
        "not supported. To use the family's usual attention, remove the key in "
        "a copy of the model's folder.",
        io::DumpJson(*causal));
  }
  if (const io::Json* overrides = io::Find(config, "per_layer_config");
      overrides != nullptr && !overrides->empty() && !reads_per_layer_config) {
    return Refuse(
        "per_layer_config gives some layers settings of their own, which is "
        "not supported.");
  }
  return absl::OkStatus();
}

absl::StatusOr<ModelSpec> ReadFamily(std::string_view type,
                                     const io::Json& config) {
  const Family* family =
      std::ranges::find(kFamilies, type, &Family::model_type);
  if (family == std::end(kFamilies)) {
    std::set<std::string_view> types;
    for (const Wrapper& known : kWrappers) types.insert(known.model_type);
    for (const Family& known : kFamilies) {
      if (!known.models.empty()) types.insert(known.model_type);
    }
    return Refuse(
        "model_type '%s' is not supported. The supported types are %s.", type,
        absl::StrJoin(types, ", "));
  }
  ABSL_ASSIGN_OR_RETURN(ModelSpec spec, family->read(config));
  ABSL_RETURN_IF_ERROR(CheckSharedKeys(config, spec.encoder.has_value(),
                                       family->reads_per_layer_config));
  return spec;
}

absl::StatusOr<ModelSpec> ReadWrapped(const Wrapper& wrapper,
                                      const io::Json& config) {
  ABSL_ASSIGN_OR_RETURN(const io::Json* text,
                        io::GetObject(config, "text_config"));
  ABSL_ASSIGN_OR_RETURN(
      const std::string type,
      io::GetOr(*text, "model_type", std::string(wrapper.text_type)));
  absl::StatusOr<ModelSpec> read = ReadFamily(type, *text);
  ABSL_RETURN_IF_ERROR(At("text_config", read.status()));
  ModelSpec& spec = *read;
  if (spec.encoder)
    return Refuse("text_config: %s is no language model.", type);
  ABSL_RETURN_IF_ERROR(CheckSharedKeys(config, /*has_encoder=*/false,
                                       /*reads_per_layer_config=*/false));
  ABSL_ASSIGN_OR_RETURN(spec.tied,
                        io::GetOr(config, "tie_word_embeddings", spec.tied));
  const std::string_view prefix = wrapper.class_prefix;
  spec.token_class = absl::StrCat(prefix, "ForConditionalGeneration");
  spec.score_class = wrapper.has_classifier
                         ? absl::StrCat(prefix, "ForSequenceClassification")
                         : "";
  if (!wrapper.caps_logits) spec.logit_cap = 0;
  for (std::string& path : spec.files.unused) {
    if (path.starts_with(spec.path)) {
      path.replace(0, spec.path.size(), wrapper.path);
    }
  }
  spec.path = wrapper.path;
  // PEFT goes by the type of the whole model.
  spec.experts_as_modules = false;
  spec.files.renamed.clear();
  if (wrapper.llava_names) {
    spec.files.renamed = {{spec.path, "language_model.model"},
                          {"lm_head", "language_model.lm_head"}};
  }
  return read;
}

}  // namespace

const io::Json& TextConfig(const io::Json& config) {
  const io::Json* text = io::Find(config, "text_config");
  return *(text != nullptr && text->is_object() ? text : &config);
}

void SetModelKey(io::Json& config, const std::string& key,
                 const io::Json& value) {
  const bool wrapped = &TextConfig(config) != &config;
  if (wrapped && config.contains(key)) config[key] = value;
  (wrapped ? config["text_config"] : config)[key] = value;
}

std::string DescribeFamilies() {
  std::set<std::string> rows;
  for (const Family& family : kFamilies) {
    if (family.models.empty()) continue;
    rows.insert(absl::StrCat("| `", family.model_type, "` | ", family.models,
                             " | no |\n"));
  }
  for (const Wrapper& wrapper : kWrappers) {
    rows.insert(absl::StrCat("| `", wrapper.model_type, "` | ", wrapper.models,
                             " | yes |\n"));
  }
  return "| `model_type` | Models | Multimodal |\n|---|---|---|\n" +
         absl::StrJoin(rows, "");
}

io::Json WithDefaults(io::Json config, std::string_view defaults) {
  const io::Json values = io::Json::parse(defaults);
  for (const auto& [key, value] : values.items()) {
    if (io::Find(config, key) == nullptr) config[key] = value;
  }
  return config;
}

absl::Status RefuseIfSet(const io::Json& config, std::string_view key,
                         std::string_view what_it_does) {
  const io::Json* value = io::Find(config, key);
  if (value == nullptr || *value == false || *value == 0) {
    return absl::OkStatus();
  }
  return Refuse("%s is %s, which %s and is not supported.", key,
                io::DumpJson(*value), what_it_does);
}

absl::StatusOr<int64_t> ReadSize(const io::Json& config, std::string_view key,
                                 int64_t fallback, int64_t most) {
  ABSL_ASSIGN_OR_RETURN(const int64_t size,
                        fallback > 0 ? io::GetOr(config, key, fallback)
                                     : io::Get<int64_t>(config, key));
  if (size >= 1 && size <= most) return size;
  return Refuse("%s is %d, but must be from 1 to %d.", key, size, most);
}

absl::StatusOr<ModelSpec> ReadModelSpec(const io::Json& config) {
  ABSL_ASSIGN_OR_RETURN(const auto type,
                        io::Get<std::string>(config, "model_type"));
  const Wrapper* wrapper =
      std::ranges::find(kWrappers, type, &Wrapper::model_type);
  return wrapper == std::end(kWrappers) ? ReadFamily(type, config)
                                        : ReadWrapped(*wrapper, config);
}

absl::StatusOr<GgufLayout> ReadGgufLayout(const io::Json& config) {
  ABSL_ASSIGN_OR_RETURN(const ModelSpec spec, ReadModelSpec(config));
  std::string type = config["model_type"];
  const Wrapper* wrapper =
      std::ranges::find(kWrappers, type, &Wrapper::model_type);
  if (wrapper != std::end(kWrappers)) {
    ABSL_ASSIGN_OR_RETURN(type, io::GetOr(TextConfig(config), "model_type",
                                          std::string(wrapper->text_type)));
  }
  const Family* family =
      std::ranges::find(kFamilies, type, &Family::model_type);
  if (family->gguf != nullptr) return family->gguf(spec);
  return Refuse("llama.cpp cannot run the model_type '%s'.", type);
}

}  // namespace temper::models
