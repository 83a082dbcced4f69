// `batches`: prints what training would see, with no weight read.

#include "cli/commands/commands.h"
#include "cli/sizing.h"
#include "cli/starting_model.h"
#include "data/speech/config.h"
#include "train/answer_evaluation.h"
#include "train/modalities.h"
#include "train/speech/speech_modality.h"

namespace temper::cli {

using distributed::Axis;

namespace {

// A run that samples has only prompts until it runs.
absl::Status PrintPrompts(const runtime::Rank& rank, const Config& config,
                          const train::Modality& modality, std::ostream& out) {
  ABSL_ASSIGN_OR_RETURN(const inference::TextModel* text,
                        modality.Text("Training on samples"));
  ABSL_ASSIGN_OR_RETURN(
      const data::QuestionSet rows,
      data::LoadTrainingQuestions(config.data, text->encoder,
                                  train::QuestionOptions(rank, config)));
  rank.Say(rows.summary);
  for (const data::Question& question : rows.questions) {
    const std::string prompt = text->tokenizer.Decode(question.tokens);
    if (config.view.format == "text") {
      out << "# " << question.prompt.where << '\n' << prompt << "\n\n";
    } else {
      out << io::DumpJson({{"id", question.Id()},
                           {"prompt_tokens", question.tokens},
                           {"reference", question.reference
                                             ? io::Json(*question.reference)
                                             : io::Json()}})
          << '\n';
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status BatchesCommand(const runtime::Rank& rank, const Config& given,
                            std::ostream& out) {
  Config config = given;
  ABSL_ASSIGN_OR_RETURN(const distributed::Mesh mesh, AssumedMesh(config));
  ResolveGlobalBatch(mesh, config);
  data::PrintOptions print{.world_size = mesh.Size(Axis::kData)};
  if (config.view.format == "text")
    print.format = data::PrintOptions::Format::kText;
  if (const std::optional<int> wanted = config.view.rank) {
    if (*wanted >= mesh.world_size()) {
      return Refuse("rank is %d, but world_size is %d.", *wanted,
                    mesh.world_size());
    }
    print.rank = mesh.Index(Axis::kData, *wanted);
  }
  if (config.model.model.empty()) {
    absl::Status status = train::PrintSpeechBatches(config, rank, print, out);
    if (data::speech::IsSpeech(config.data.train_dataset)) return status;
    return At("model is not set, which text needs. Read as speech", status);
  }
  ABSL_ASSIGN_OR_RETURN(const StartingModel start,
                        StartingModel::OpenForAnyTask(rank, config));
  ABSL_ASSIGN_OR_RETURN(
      const auto modality,
      train::OpenModality(start.base, start.tokenizer_folder, config));
  if (config.online.samples())
    return PrintPrompts(rank, config, *modality, out);
  return LoadRowsOfAnyTask(config, [&](data::RowKind rows) {
    return modality->PrintBatches(config, {rows, &rank}, print, out);
  });
}

}  // namespace temper::cli
