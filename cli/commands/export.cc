// `export`: writes a model as GGUF, for llama.cpp and Ollama.

#include "checkpoint/gguf/export.h"

#include "absl/time/civil_time.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/earlier_runs.h"
#include "cli/program.h"
#include "inference/text_model.h"
#include "io/environment.h"
#include "nlohmann/json.hpp"

namespace temper::cli {
namespace {

absl::Status CheckGeneratesText(const checkpoint::BaseModel& base) {
  if (base.architecture.takes_audio()) {
    return Refuse(
        "%s cannot be exported: llama.cpp cannot run the model_type 'whisper'.",
        base.name);
  }
  if (!base.scores()) return absl::OkStatus();
  return Refuse(
      "A classifier or a reward model cannot be exported: GGUF is written only "
      "for models that generate text.");
}

absl::StatusOr<tokenizer::PortableTemplate> ChatTemplate(
    const inference::TextModel& text, const inference::TemplateConfig& config) {
  ABSL_ASSIGN_OR_RETURN(
      const io::Json variables,
      io::ParseJson(registry::ToJson(config.chat_template_kwargs),
                    "chat_template_kwargs"));
  // Loading `text` has checked the date.
  absl::CivilSecond date;
  absl::ParseLenientCivilTime(
      config.template_date.value_or(inference::DateNow()), &date);
  return tokenizer::MakePortableTemplate(text.encoder, variables, date);
}

}  // namespace

absl::Status ExportCommand(const runtime::Rank& rank, const Config& given,
                           std::ostream& out) {
  Config config = given;
  const std::string path = io::ExpandHome(config.gguf.gguf.value_or(""));
  if (path.empty()) return Refuse("Say where to write: gguf=FILE.");
  ABSL_ASSIGN_OR_RETURN(const peft::Method method,
                        peft::ParseMethod(config.model.peft_config));
  const auto* lora = std::get_if<peft::LoraParams>(&method);
  UseOneAdapter(config);
  ABSL_ASSIGN_OR_RETURN(const checkpoint::WeightChoice choice,
                        checkpoint::WeightChoice::Make(rank, config));
  ABSL_RETURN_IF_ERROR(CheckGeneratesText(choice.base));
  ABSL_ASSIGN_OR_RETURN(
      const inference::TextModel text,
      inference::TextModel::Load(choice.tokenizer_folder,
                                 choice.base.snapshot.folder, config.chat));
  rank.Say(text.encoder.FallbackNotice());
  ABSL_ASSIGN_OR_RETURN(const tokenizer::PortableTemplate chat,
                        ChatTemplate(text, config.chat));
  const auto& generation = config.generation;
  ABSL_ASSIGN_OR_RETURN(
      const checkpoint::GgufResult result,
      checkpoint::ExportGguf(
          rank, config, choice,
          {.path = path,
           .type = config.gguf.gguf_type,
           .merge = lora ? *lora : peft::LoraParams(),
           .tokenizer = text.tokenizer,
           .chat = chat,
           .default_system = config.chat.default_system,
           .stop_tokens = text.stop_tokens,
           .stop_texts = generation.stop,
           // Ollama's own defaults sample, and penalise repetition.
           .parameters = {{"temperature", generation.temperature},
                          {"top_k", static_cast<double>(generation.top_k)},
                          {"top_p", generation.top_p},
                          {"min_p", generation.min_p},
                          {"repeat_penalty", generation.repetition_penalty}}}));

  const std::string modelfile = result.modelfile;
  rank.Say(absl::StrFormat(
      "Wrote %s (%s, %s) and %s.%s To use them:\n"
      "  llama-server -m %s\n"
      "  ollama create NAME -f %s",
      path, config.gguf.gguf_type, HumanBytes(result.bytes), modelfile,
      result.modelfile.filename() == "Modelfile"
          ? ""
          : " The Modelfile that was there is unchanged.",
      ShellWord(path), ShellWord(modelfile)));
  out << io::DumpJson({{"gguf", path},
                       {"gguf_type", config.gguf.gguf_type},
                       {"architecture", result.architecture},
                       {"bytes", result.bytes},
                       {"modelfile", modelfile}})
      << '\n';
  return absl::OkStatus();
}

}  // namespace temper::cli
