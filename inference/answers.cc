#include "inference/answers.h"

#include <algorithm>
#include <array>

#include "checkpoint/run_folder.h"
#include "io/mapped_file.h"

namespace temper::inference {
namespace {

// Held-out chats often still have their last reply.
std::string WarningOfAnswered(const std::vector<data::Prompt>& prompts) {
  const auto answered = [](const data::Prompt& prompt) {
    const auto* chat = std::get_if<tokenizer::Conversation>(&prompt.input);
    return chat != nullptr && !chat->messages.empty() &&
           chat->messages.back().role == "assistant";
  };
  const auto first = std::ranges::find_if(prompts, answered);
  if (first == prompts.end()) return "";
  return absl::StrFormat(
      "warning: prompts that end with the assistant's turn: %d (first: %s). "
      "The model sees that turn and starts another. To have it answer the "
      "user, remove it.",
      std::ranges::count_if(prompts, answered), first->where);
}

// A model tuned on chats needs its chat template. A raw prompt with special
// tokens after the first position is assumed to be templated already.
std::string WarningOfRawPrompts(const std::vector<data::Prompt>& prompts,
                                const std::vector<Request>& requests,
                                const TextModel& text,
                                const checkpoint::WeightChoice& choice) {
  std::vector<std::filesystem::path> runs = {choice.base.snapshot.folder};
  for (const auto& one : choice.named) runs.push_back(one.adapter.folder);
  if (!choice.adapters.empty()) runs.push_back(choice.adapters.back().folder);
  std::vector<bool> trained_on_chats;
  trained_on_chats.reserve(runs.size());
  for (const std::filesystem::path& run : runs) {
    trained_on_chats.push_back(checkpoint::RecordOf(run).resolved.contains(
        checkpoint::kConversationsKey));
  }
  const auto special = [&](int32_t id) { return text.tokenizer.IsSpecial(id); };
  for (size_t i = 0; i < prompts.size(); ++i) {
    const int run = requests[i].adapter + 1;
    if (std::holds_alternative<data::RawPrompt>(prompts[i].input) &&
        trained_on_chats[run] &&
        std::ranges::none_of(absl::MakeSpan(requests[i].prompt).subspan(1),
                             special)) {
      return absl::StrFormat(
          "warning: %s was trained on chats, but a raw prompt skips the chat "
          "template (first: %s). Give message=TEXT, or `messages` in a file.",
          runs[run].string(), prompts[i].where);
    }
  }
  return "";
}

}  // namespace

PromptEncoder EncoderOf(const TextModel& text, const ServedModel& served) {
  const models::Architecture& architecture = served.choice.base.architecture;
  return {&text, architecture.vocab_size, architecture.max_positions};
}

EngineOptions EngineOptionsOf(const TextModel& text,
                              const ServedModel& served) {
  return {.stop_tokens = text.stop_tokens,
          .tokenizer = text.tokenizer,
          .cache_bytes = served.CacheBytes()};
}

RequestBuilder::RequestBuilder(const Config& config, const TextModel& text,
                               const ServedModel& served)
    : config_(config), served_(served), encoder_(EncoderOf(text, served)) {
  const GenerationConfig& generation = config.generation;
  if (generation.temperature > 0) return;
  if (generation.top_p < 1 || generation.top_k > 0) {
    served.rank->Say(
        "warning: top_p and top_k have no effect until temperature is above "
        "0.");
  }
  if (generation.min_p > 0) {
    served.rank->Say(
        "warning: min_p has no effect until temperature is above 0.");
  }
}

absl::StatusOr<Request> RequestBuilder::Build(const data::Prompt& prompt) {
  Request request = config_.generation.NewRequest();
  ABSL_ASSIGN_OR_RETURN(request.adapter, served_.Route(prompt.adapter));
  ABSL_ASSIGN_OR_RETURN(request.prompt, encoder_.Encode(prompt));
  const RandomKey key = PromptKey(config_.seed, request.prompt);
  request.key = key.Fold(repeats_[{key.Bits(0), request.adapter}]++);
  return request;
}

absl::StatusOr<std::vector<data::Prompt>> ListPrompts(
    const GenerationConfig& config,
    const registry::OrderedMap<std::string>& columns) {
  if (std::ranges::count(
          std::array{config.message.has_value(), config.prompt.has_value(),
                     config.prompts.has_value()},
          true) != 1) {
    return Refuse(
        "Give exactly one of message=TEXT (a user's turn), prompt=TEXT (raw "
        "text) and prompts=FILE.");
  }
  if (config.prompts) return data::ReadPrompts(*config.prompts, columns);
  if (config.prompt)
    return std::vector<data::Prompt>{
        {"prompt", data::RawPrompt{*config.prompt}}};
  const tokenizer::Message turn{.role = "user", .content = *config.message};
  return std::vector<data::Prompt>{
      {"message", tokenizer::Conversation{.messages = {turn}}}};
}

absl::Status PrintAnswers(const Config& config,
                          const registry::OrderedMap<std::string>& columns,
                          const TextModel& text, const ServedModel& served,
                          AnswerFormat format, std::ostream& out) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<data::Prompt> prompts,
                        ListPrompts(config.generation, columns));
  RequestBuilder builder(config, text, served);
  std::vector<Request> requests;
  for (const data::Prompt& prompt : prompts) {
    absl::StatusOr<Request> request = builder.Build(prompt);
    ABSL_RETURN_IF_ERROR(At(prompt.where, request.status()));
    requests.push_back(*std::move(request));
  }
  served.rank->Say(WarningOfAnswered(prompts));
  served.rank->Say(WarningOfRawPrompts(prompts, requests, text, served.choice));
  ABSL_RETURN_IF_ERROR(served.LoadWhole());
  EngineOptions options = EngineOptionsOf(text, served);
  options.routing_indices = config.generation.routing_indices;
  Engine engine(served.built->model, served.rank->kernels(),
                std::move(options));
  const absl::Status status = Generate(
      engine, requests,
      [&](size_t i, const Completion& completion) -> absl::Status {
        ABSL_RETURN_IF_ERROR(io::CheckMappedFiles());
        out << AnswerLine(format, requests[i].prompt, completion, prompts[i].id)
            << std::flush;
        return out ? absl::OkStatus() : absl::CancelledError();
      });
  // The owner of `out` reports its failure.
  return out ? status : absl::OkStatus();
}

}  // namespace temper::inference
