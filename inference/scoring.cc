#include "inference/scoring.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "base/math.h"
#include "checkpoint/run_folder.h"
#include "data/long_rows.h"
#include "inference/answers.h"
#include "io/mapped_file.h"
#include "models/document_pass.h"

namespace temper::inference {
namespace {

// Enough for the matmuls to reach their full rate.
constexpr size_t kTokensAtOnce = 1024;

struct Input {
  std::vector<int32_t> tokens;
  int adapter = -1;
};

absl::StatusOr<tokenizer::EncodedRow> Encode(const data::Prompt& prompt,
                                             const TextModel& text,
                                             bool classifier) {
  if (const auto* raw = std::get_if<data::RawPrompt>(&prompt.input)) {
    return text.encoder.EncodeForClassifier(raw->text);
  }
  if (const auto* tokens = std::get_if<data::TokenPrompt>(&prompt.input)) {
    return tokenizer::EncodedRow{tokens->ids,
                                 std::vector<uint8_t>(tokens->ids.size())};
  }
  const auto* chat = std::get_if<tokenizer::Conversation>(&prompt.input);
  if (chat == nullptr) {
    return Refuse(
        "audio_filepath needs a speech model, and this one takes text.");
  }
  if (!classifier &&
      (chat->messages.empty() || chat->messages.back().role != "assistant")) {
    return Refuse(
        "a reward model scores a reply, and this has none. Give prompts=FILE, "
        "with `messages` that end with the assistant's turn.");
  }
  ABSL_ASSIGN_OR_RETURN(tokenizer::EncodedChat encoded,
                        text.encoder.EncodeForClassifier(*chat));
  return std::move(encoded.rows.back());
}

// Returns the head's outputs at each input's last token, on the CPU in fp32.
at::Tensor RunHead(const ServedModel& served, absl::Span<const Input> inputs) {
  models::Pass pass{.kernels = &served.rank->kernels()};
  std::vector<int32_t> tokens;
  std::vector<int32_t> ends;
  std::vector<int64_t> lengths;
  for (const Input& input : inputs) {
    tokens.insert(tokens.end(), input.tokens.begin(), input.tokens.end());
    pass.adapters.resize(tokens.size(), input.adapter);
    ends.push_back(static_cast<int32_t>(tokens.size() - 1));
    lengths.push_back(std::ssize(input.tokens));
  }
  const models::Model& model = served.built->model;
  const at::Tensor hidden = models::HiddenStates(model, pass, tokens, lengths);
  at::Tensor outputs = pass.device().Download(
      (*model.head)(pass.Select(ends),
                    pass.kernels->Gather(hidden, models::ToTensor(ends)),
                    nullptr)
          .to(at::kFloat));
  pass.device().Wait();
  return outputs;
}

void AddResult(absl::Span<const float> outputs,
               const checkpoint::Labels& labels, io::Json& line) {
  if (labels.empty()) {
    line["score"] = outputs.front();
    return;
  }
  const float* best = std::ranges::max_element(outputs);
  double sum = 0;
  for (const double logit : outputs) sum += math::Exp(logit - *best);
  line["label"] = labels[best - outputs.data()];
  for (size_t id = 0; id < labels.size(); ++id) {
    line["probabilities"][labels[id]] =
        math::Exp(double{outputs[id]} - *best) / sum;
  }
}

// Returns the prompts. `message` is plain text for a classifier, unless its run
// is known to have trained on conversations.
absl::StatusOr<std::vector<data::Prompt>> ListTexts(
    GenerationConfig generation, const data::DataConfig& data,
    const checkpoint::WeightChoice& choice) {
  const std::filesystem::path& run = choice.adapters.empty()
                                         ? choice.base.snapshot.folder
                                         : choice.adapters.back().folder;
  if (!choice.base.labels.empty() && !generation.prompt &&
      !checkpoint::RecordOf(run).resolved.contains(
          checkpoint::kConversationsKey)) {
    std::swap(generation.prompt, generation.message);
  }
  return ListPrompts(generation, data.columns);
}

}  // namespace

absl::StatusOr<double> Reward(const data::Prompt& whole, const TextModel& text,
                              const ServedModel& served) {
  const models::Architecture& architecture = served.choice.base.architecture;
  ABSL_ASSIGN_OR_RETURN(tokenizer::EncodedRow row,
                        Encode(whole, text, /*classifier=*/false));
  data::TruncateRow(row, architecture.max_positions);
  ABSL_RETURN_IF_ERROR(CheckTokens(row.ids, architecture.vocab_size));
  return RunHead(served, {{std::move(row.ids), served.default_route}})
      .item<double>();
}

absl::Status PrintScores(const Config& config, const data::DataConfig& data,
                         const TextModel& text, const ServedModel& served,
                         std::ostream& out) {
  const checkpoint::BaseModel& base = served.choice.base;
  ABSL_ASSIGN_OR_RETURN(const std::vector<data::Prompt> prompts,
                        ListTexts(config.generation, data, served.choice));
  std::vector<Input> inputs;
  std::vector<std::string_view> cut;
  const auto add = [&](const data::Prompt& prompt) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const int adapter, served.Route(prompt.adapter));
    ABSL_ASSIGN_OR_RETURN(tokenizer::EncodedRow row,
                          Encode(prompt, text, !base.labels.empty()));
    if (row.ids.empty()) return Refuse("the prompt is empty.");
    if (std::ssize(row.ids) > data.cutoff_len) cut.push_back(prompt.where);
    data::TruncateRow(row, data.cutoff_len);
    inputs.push_back({std::move(row.ids), adapter});
    return CheckTokens(inputs.back().tokens, base.architecture.vocab_size);
  };
  for (const data::Prompt& prompt : prompts) {
    ABSL_RETURN_IF_ERROR(At(prompt.where, add(prompt)));
  }
  if (!cut.empty()) {
    served.rank->Say(absl::StrFormat(
        "warning: prompts cut at cutoff_len=%d: %d (first: %s).",
        data.cutoff_len, cut.size(), cut.front()));
  }

  ABSL_RETURN_IF_ERROR(served.LoadWhole());
  for (size_t first = 0, end = 0; first < inputs.size() && out; first = end) {
    for (size_t tokens = 0; end < inputs.size() && tokens < kTokensAtOnce;) {
      tokens += inputs[end++].tokens.size();
    }
    const at::Tensor outputs =
        RunHead(served, absl::MakeSpan(inputs).subspan(first, end - first));
    ABSL_RETURN_IF_ERROR(io::CheckMappedFiles());
    const absl::Span<const float> all = models::Elements<float>(outputs);
    if (!std::ranges::all_of(all, [](float x) { return std::isfinite(x); })) {
      return absl::AbortedError("A score is not finite. Check the weights.");
    }
    const size_t width = outputs.size(1);
    for (size_t i = first; i < end; ++i) {
      io::Json line = {{"prompt_tokens", inputs[i].tokens}};
      AddResult(all.subspan((i - first) * width, width), base.labels, line);
      if (!prompts[i].id.is_null()) line["id"] = prompts[i].id;
      out << io::DumpJson(line) << '\n';
    }
    out.flush();
  }
  return absl::OkStatus();
}

}  // namespace temper::inference
