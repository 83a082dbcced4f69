// `init`: prints a config with settings for a model, its data and this machine.

#include <algorithm>
#include <sstream>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "cli/advice.h"
#include "cli/commands/commands.h"
#include "cli/earlier_runs.h"
#include "cli/program.h"
#include "cli/sizing.h"
#include "cli/starting_model.h"
#include "train/modalities.h"

namespace temper::cli {
namespace {

using Rows = Situation::Rows;

// Returns a document's last run of targets.
std::vector<int32_t> LastReply(const data::MicroBatch& batch) {
  const auto is_target = [](int32_t label) { return label != data::kNoTarget; };
  const auto last =
      std::find_if(batch.labels.rbegin(), batch.labels.rend(), is_target);
  return {std::find_if_not(last, batch.labels.rend(), is_target).base(),
          last.base()};
}

void Describe(const data::LoadedData& loaded,
              const tokenizer::Tokenizer& tokenizer, Situation& situation) {
  const data::Dataset& rows = loaded.dataset;
  situation.kind = loaded.has_conversations ? Rows::kChats : Rows::kText;
  if (rows.pairs()) situation.kind = Rows::kPairs;
  if (!loaded.label_names.empty()) situation.kind = Rows::kLabelled;
  constexpr int64_t kRepliesToRead = 500;
  const int64_t stride = rows.rows() / kRepliesToRead + 1;
  int64_t read = 0;
  int64_t objects = 0;
  int64_t numbers = 0;
  for (int64_t row = 0; row < rows.rows(); ++row) {
    data::MicroBatch batch;
    rows.AppendTo(batch, row, 0);
    int64_t& length = situation.lengths.emplace_back();
    for (const data::Document& side : batch.documents) {
      length = std::max(length, side.end - side.begin);
    }
    if (situation.kind != Rows::kChats) continue;
    const std::vector<int32_t> reply = LastReply(batch);
    situation.longest_reply =
        std::max(situation.longest_reply, std::ssize(reply));
    if (row % stride != 0) continue;
    const std::string text =
        tokenizer.Decode(reply, tokenizer::SpecialTokens::kSkip);
    objects += io::ParseJson(text, "").value_or(nullptr).is_object() ? 1 : 0;
    numbers +=
        absl::StrContains(text, "#### ") || absl::StrContains(text, "\\boxed{")
            ? 1
            : 0;
    ++read;
  }
  situation.final_numbers = numbers > read * 9 / 10;
  situation.json_replies = objects > read * 9 / 10;
  std::ranges::sort(situation.lengths);
}

absl::StatusOr<Situation> Examine(const runtime::Rank& rank,
                                  const Config& config) {
  ABSL_ASSIGN_OR_RETURN(const distributed::Mesh mesh, AssumedMesh(config));
  ABSL_ASSIGN_OR_RETURN(const StartingModel start,
                        StartingModel::OpenForAnyTask(rank, config));
  const models::Architecture& architecture = start.base.architecture;
  ABSL_ASSIGN_OR_RETURN(
      const auto modality,
      train::OpenModality(start.base, start.tokenizer_folder, config));
  ABSL_ASSIGN_OR_RETURN(const inference::TextModel* text,
                        modality->Text("`init`"));
  data::DataConfig whole = config.data;
  whole.cutoff_len = 1 << 30;
  whole.eval_size = 0;
  absl::StatusOr<data::LoadedData> loaded;
  ABSL_RETURN_IF_ERROR(LoadRowsOfAnyTask(config, [&](data::RowKind kind) {
    data::LoadOptions options = train::QuestionOptions(rank, config);
    options.kind = kind;
    loaded = data::LoadForTraining(whole, text->encoder, options);
    return loaded.status();
  }));
  rank.Say(loaded->summary);
  if (!loaded->has_conversations &&
      config.given.Find("model_class") == nullptr) {
    data::LoadOptions options = train::QuestionOptions(rank, config);
    options.kind = data::RowKind::kLabelled;
    if (data::LoadForTraining(whole, text->encoder, options).ok()) {
      return Refuse(
          "The rows have labels. Add model_class=cls for a classifier, or "
          "model_class=llm to train on the text alone.");
    }
  }
  Situation situation{
      .has_eval_dataset = loaded->eval.has_value(),
      .hidden_size = architecture.hidden_size,
      .max_positions = architecture.max_positions,
      .stored_in_four_bits = start.base.stored_format.four_bit.has_value(),
      .on_gpu = rank.gpu() != nullptr,
      .ranks = mesh.Size(distributed::Axis::kData)};
  Describe(*loaded, text->tokenizer, situation);
  return situation;
}

// Asks `plan`, with every row as long as it may be.
absl::StatusOr<bool> Fits(const runtime::Rank& rank,
                          absl::Span<const Setting> settings) {
  registry::Value mapping = registry::Value::Mapping();
  for (const Setting& setting : settings)
    mapping.Set(setting.key, setting.value);
  ABSL_ASSIGN_OR_RETURN(Config config, ParseConfig(mapping));
  ABSL_RETURN_IF_ERROR(ContinueFromAdapter(config));
  config.data.train_dataset = {};
  config.view.format = "json";
  std::ostringstream line;
  ABSL_RETURN_IF_ERROR(PlanCommand(rank, config, line));
  ABSL_ASSIGN_OR_RETURN(const io::Json plan,
                        io::ParseJson(line.str(), "the plan"));
  return io::Get<bool>(plan, "fits");
}

}  // namespace

absl::Status PrepareInitConfig(const std::filesystem::path& /*file*/,
                               Config& config) {
  // A dotted key such as peft_config.r changes a part of the plugin that is
  // advised.
  for (auto [plugin, name] :
       {std::pair{&config.model.peft_config, "lora"},
        {&config.optimization.lr_scheduler_config, "cosine"}}) {
    if (plugin->is_mapping() && plugin->Find("name") == nullptr) {
      plugin->Set("name", registry::Value::Text(name));
    }
  }
  return absl::OkStatus();
}

absl::Status InitCommand(const runtime::Rank& rank, const Config& config,
                         std::ostream& out) {
  if (config.model.model.empty() || config.data.train_dataset.is_null()) {
    return Refuse(
        "Give a model and its data, as in `init model=HuggingFaceTB/"
        "SmolLM2-135M-Instruct train_dataset=chats.jsonl`, or another "
        "project's config as `init from=FILE`.");
  }
  if (!OnlineTaskOf(config).empty()) {
    return Refuse(
        "`init` has no advice for `%s`. Start from the example config.",
        OnlineTaskOf(config));
  }
  ABSL_ASSIGN_OR_RETURN(const Situation situation, Examine(rank, config));
  std::vector<Setting> settings;
  bool fits = false;
  for (int rung = 0; rung < kMemoryRungs && !fits; ++rung) {
    settings = ChooseSettings(situation, config.given, rung);
    ABSL_ASSIGN_OR_RETURN(fits, Fits(rank, settings));
  }
  if (!fits) {
    rank.Say(
        "warning: even these settings need more memory than this machine has. "
        "`plan` says how much. Lower cutoff_len, or choose a smaller model.");
  }
  const char* on_pairs = config.model.model_class == "cls" ? "rm" : "dpo";
  out << "# Save this as job.yaml, and run: " << ProgramName() << ' '
      << (situation.kind == Rows::kPairs ? on_pairs : "train") << " job.yaml\n"
      << RenderSettings(settings);
  return absl::OkStatus();
}

}  // namespace temper::cli
