#include "checkpoint/gguf/export.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "checkpoint/gguf/modelfile.h"
#include "checkpoint/gguf/tensor_plan.h"
#include "checkpoint/gguf/weights.h"
#include "checkpoint/merge.h"
#include "io/file.h"
#include "io/gguf_writer.h"
#include "io/mapped_file.h"
#include "io/text_file.h"
#include "models/families/gguf.h"
#include "tokenizer/gguf_vocabulary.h"

namespace temper::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kModelfile = "Modelfile";

bool Exists(const fs::path& path) {
  std::error_code absent;
  return fs::exists(fs::symlink_status(path, absent));
}

absl::Status CheckTarget(const fs::path& path, bool overwrite) {
  if (!path.has_filename() || io::IsFolder(path) ||
      path.filename() == kModelfile || (Exists(path) && !io::IsFile(path))) {
    return Refuse("gguf is '%s'. Name a file, such as model.gguf.",
                  path.string());
  }
  if (overwrite || !Exists(path) || io::IsOwnGguf(path))
    return absl::OkStatus();
  return Refuse(
      "gguf: %s exists, and Temper did not write it. Choose another name, or "
      "set overwrite_output_dir=true.",
      path.string());
}

// Users edit Modelfiles, so one with other text is kept.
absl::StatusOr<fs::path> ChooseModelfile(const fs::path& gguf,
                                         const std::string& text,
                                         bool overwrite) {
  const fs::path usual = gguf.parent_path() / kModelfile;
  const fs::path own = absl::StrCat(gguf.string(), ".", kModelfile);
  for (const fs::path& path : {usual, own}) {
    if (!Exists(path) ||
        (io::IsFile(path) &&
         (overwrite ||
          io::ReadFile(path, std::ssize(text)).value_or("") == text))) {
      return path;
    }
  }
  return Refuse(
      "%s and %s hold other text than this export's. Remove one, or set "
      "overwrite_output_dir=true.",
      usual.string(), own.string());
}

bool OllamaIgnoresTemplate(const models::GgufLayout& layout) {
  return layout.architecture == "gemma4";
}

absl::StatusOr<std::string> ModelfileText(const GgufRequest& request,
                                          const models::GgufLayout& layout,
                                          bool adds_bos) {
  ModelfileSpec spec{.gguf_name = request.path.filename(),
                     .frame = request.chat.frame,
                     .parameters = request.parameters};
  if (OllamaIgnoresTemplate(layout)) spec.system = request.default_system;
  if (adds_bos)
    spec.added_bos = request.tokenizer.named_tokens().at("bos_token");
  for (const int32_t id : request.stop_tokens) {
    const std::string text = request.tokenizer.Decode({id});
    if (!text.empty()) spec.stops.push_back(text);
  }
  spec.stops.insert(spec.stops.end(), request.stop_texts.begin(),
                    request.stop_texts.end());
  return MakeModelfile(spec);
}

// llama.cpp changes its tokenizer when it finds certain words in the name.
std::string NameOf(const fs::path& path, bool strips_as_phi3) {
  std::string name = path.stem();
  if (strips_as_phi3) return name + " (phi3)";
  const std::string lower = absl::AsciiStrToLower(name);
  const bool misleads = std::ranges::any_of(
      std::initializer_list<std::string_view>{"phi3", "phi-3", "modern-bert"},
      [&](std::string_view word) { return absl::StrContains(lower, word); });
  return misleads ? "model" : name;
}

io::GgufMetadata Metadata(const models::GgufLayout& layout,
                          tokenizer::GgufVocabulary vocabulary,
                          const GgufRequest& request) {
  io::GgufMetadata keys = std::move(vocabulary.keys);
  keys["general.architecture"] = layout.architecture;
  keys["general.name"] = NameOf(request.path, vocabulary.strips_as_phi3);
  keys["general.type"] = std::string("model");
  keys["general.file_type"] = FindGgufFileType(request.type).number;
  keys["general.quantization_version"] = int64_t{2};
  for (const auto& [key, value] : layout.keys) {
    keys[absl::StrCat(layout.architecture, ".", key)] = value;
  }
  keys["tokenizer.chat_template"] = request.chat.source;
  if (const auto& source = request.chat.tool_use_source) {
    keys["tokenizer.chat_template.tool_use"] = *source;
    keys["tokenizer.chat_templates"] = std::vector<std::string>{"tool_use"};
  }
  return keys;
}

absl::StatusOr<int64_t> WriteGguf(
    const runtime::Rank& rank, const Config& config, const GgufRequest& request,
    const io::GgufMetadata& metadata, const models::GgufLayout& layout,
    const std::vector<PlannedTensor>& tensors, const models::Sources& weights) {
  std::vector<io::GgufTensorSpec> specs;
  specs.reserve(layout.constants.size() + tensors.size());
  for (const auto& [name, values] : layout.constants) {
    specs.push_back({.name = name, .shape = {std::ssize(values)}});
  }
  for (const PlannedTensor& tensor : tensors) specs.push_back(tensor.spec);
  ABSL_ASSIGN_OR_RETURN(auto writer,
                        io::GgufWriter::Create(request.path, metadata, specs));
  for (const auto& [name, values] : layout.constants) {
    ABSL_RETURN_IF_ERROR(
        writer.Append({reinterpret_cast<const char*>(values.data()),
                       values.size() * sizeof(float)}));
  }
  const Rounding rounding = request.merge.merge_rounding == "nearest"
                                ? Rounding::kNearest
                                : Rounding::kStochastic;
  ABSL_RETURN_IF_ERROR(WriteGgufWeights(tensors, weights, rounding, config.seed,
                                        rank.threads(), writer));
  ABSL_RETURN_IF_ERROR(io::CheckMappedFiles());
  return writer.Commit();
}

}  // namespace

absl::StatusOr<GgufResult> ExportGguf(const runtime::Rank& rank,
                                      const Config& config,
                                      const WeightChoice& choice,
                                      const GgufRequest& request) {
  const BaseModel& base = choice.base;
  const std::string refused = base.name + " cannot be exported";
  const bool overwrite = config.output.overwrite_output_dir;
  ABSL_RETURN_IF_ERROR(CheckTarget(request.path, overwrite));
  const auto layout = models::ReadGgufLayout(base.config);
  ABSL_RETURN_IF_ERROR(At(refused, layout.status()));
  ABSL_ASSIGN_OR_RETURN(
      const std::string tokenizer_json,
      io::ReadText(choice.tokenizer_folder / "tokenizer.json"));
  auto vocabulary = tokenizer::MakeGgufVocabulary(
      request.tokenizer, tokenizer_json,
      {.size = base.architecture.vocab_size,
       .stop_tokens = request.stop_tokens,
       .sample_chat = request.chat.sample,
       .gemma4 = layout->architecture == "gemma4"});
  ABSL_RETURN_IF_ERROR(At(refused, vocabulary.status()));
  ABSL_ASSIGN_OR_RETURN(const std::string modelfile,
                        ModelfileText(request, *layout, vocabulary->adds_bos));
  GgufResult result{.architecture = layout->architecture};
  ABSL_ASSIGN_OR_RETURN(result.modelfile,
                        ChooseModelfile(request.path, modelfile, overwrite));

  ABSL_ASSIGN_OR_RETURN(const MergedWeights weights,
                        OpenMergedWeights(rank, config, request.merge, choice));
  const models::ModuleTree& tree = base.architecture.tree;
  const bool tied = !weights.merged.contains(tree.output_head + ".weight");
  const auto tensors =
      PlanGgufTensors(tree, *layout, tied, FindGgufFileType(request.type));
  ABSL_RETURN_IF_ERROR(At(refused, tensors.status()));

  for (const auto* lines :
       {&layout->warnings, &std::as_const(*vocabulary).warnings}) {
    for (const std::string& line : *lines) rank.Say("warning: " + line);
  }
  if (OllamaIgnoresTemplate(*layout)) {
    rank.Say(
        "warning: Ollama prints Gemma 4's chats with a template of its own, "
        "and with thinking on unless a request turns it off.");
  } else if (!request.chat.frame_is_exact) {
    rank.Say(
        "warning: the chat template prints a message differently once others "
        "follow it, so in Ollama only a chat's first prompt is as in "
        "training.");
  }
  ABSL_ASSIGN_OR_RETURN(
      result.bytes,
      WriteGguf(rank, config, request,
                Metadata(*layout, *std::move(vocabulary), request), *layout,
                *tensors, weights.merged));
  ABSL_RETURN_IF_ERROR(io::WriteFile(result.modelfile, modelfile));
  return result;
}

}  // namespace temper::checkpoint
