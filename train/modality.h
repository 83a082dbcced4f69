// All that depends on whether a model takes text or something else. The step,
// checkpoints, sharding and adapters are the same for every modality.

#ifndef TEMPER_TRAIN_MODALITY_H_
#define TEMPER_TRAIN_MODALITY_H_

#include <filesystem>
#include <ostream>
#include <string_view>

#include "base/status.h"
#include "checkpoint/base_model.h"
#include "checkpoint/processor.h"
#include "data/load.h"
#include "data/print_batches.h"
#include "inference/answer_line.h"
#include "inference/served_model.h"
#include "inference/text_model.h"
#include "tokenizer/tokenizer.h"
#include "train/config.h"
#include "train/data_loader.h"

namespace temper::train {

struct LoaderOptions {
  data::RowKind rows = data::RowKind::kSupervised;
  // Micro-batches are divided among its data() group. It must outlive the
  // loaders.
  const runtime::Rank* rank = nullptr;
};

// Every method requires a config whose `global_batch_size` is set.
class Modality : public checkpoint::Processor {
 public:
  // Both read and validate every row. EvaluationLoader sets only `eval`.
  virtual absl::StatusOr<DataLoaders> TrainingLoaders(
      const Config& config, const LoaderOptions& options) const = 0;
  virtual absl::StatusOr<DataLoaders> EvaluationLoader(
      const Config& config, const LoaderOptions& options) const = 0;

  // What the commands `batches` and `generate` print.
  virtual absl::Status PrintBatches(const Config& config,
                                    const LoaderOptions& options,
                                    const data::PrintOptions& print,
                                    std::ostream& out) const = 0;
  virtual absl::Status Generate(const Config& config,
                                const inference::ServedModel& served,
                                inference::AnswerFormat format,
                                std::ostream& out) const = 0;

  // Refuses a model that does not take text. `use` says who asks.
  virtual absl::StatusOr<const inference::TextModel*> Text(
      std::string_view use) const = 0;

  virtual const tokenizer::Tokenizer& tokenizer() const = 0;

  // Returns a warning if the adapter in `folder` was trained with another chat
  // template or audio context.
  virtual std::string WarningOfAdapter(
      const std::filesystem::path& folder) const = 0;
};

}  // namespace temper::train

#endif  // TEMPER_TRAIN_MODALITY_H_
