// `generate`: answers prompts.

#include "cli/commands/commands.h"
#include "train/modalities.h"

namespace temper::cli {

absl::Status GenerateCommand(const runtime::Rank& rank, const Config& config,
                             std::ostream& out) {
  ABSL_ASSIGN_OR_RETURN(const inference::ServedModel served,
                        inference::ServedModel::Open(rank, config));
  ABSL_ASSIGN_OR_RETURN(const auto modality,
                        train::OpenModality(served, config));
  return modality->Generate(config, served,
                            config.view.format == "text"
                                ? inference::AnswerFormat::kText
                                : inference::AnswerFormat::kJson,
                            out);
}

}  // namespace temper::cli
