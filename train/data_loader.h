// Where a rank's micro-batches come from, whatever the kind of data.

#ifndef TEMPER_TRAIN_DATA_LOADER_H_
#define TEMPER_TRAIN_DATA_LOADER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/status.h"
#include "data/micro_batch.h"
#include "data/schedule.h"
#include "io/json.h"
#include "models/stage.h"
#include "nlohmann/json.hpp"
#include "train/metric.h"
#include "train/objectives/objective.h"

namespace temper::inference {
struct ServedModel;
}  // namespace temper::inference

namespace temper::train {

class Policy;

struct Batch {
  data::MicroBatch rows;
  // What the model's stages read beside the tokens, such as audio features.
  models::NamedTensors inputs;
  // Whether each row is two documents.
  bool pairs = false;
  // Off for answers that the model sampled, which it did without dropout.
  bool dropout = true;
  // If micro-batches were joined into this one, the first token of each but the
  // first.
  std::vector<int64_t> boundaries;
};

// The most answers that are generated at one time, and their most tokens with
// the prompt.
struct GenerationSize {
  int64_t answers = 0;
  int64_t tokens = 0;
};

// What is known of a loader before any step is loaded. The same on every rank.
struct LoaderInfo {
  int64_t steps = 0;
  int64_t steps_per_epoch = 0;
  // Every Document::index is below this.
  int64_t documents = 0;
  data::BatchSize largest;
  // The largest chunk that SplitIntoChunks makes of any micro-batch.
  data::BatchSize largest_chunk;
  // The most audio encoder positions in any micro-batch.
  int64_t audio_positions = 0;
  // Whether a step has the same rows at any `micro_batch_size`.
  bool fixed_rows_per_step = false;
  // Whether each row is two documents.
  bool pairs = false;
  // Whether the loader has WholeStep.
  bool whole_steps = false;
  // A hash of the data's content, independent of names and paths.
  std::string fingerprint;
  // For a loader that runs models itself: what it samples, whether it uses
  // Policy::WithInitialModel, and the weights of any other model that it holds.
  GenerationSize generation;
  bool uses_initial_model = false;
  int64_t other_weight_bytes = 0;
};

// What a loader has to say about the step that has just ended.
struct LoaderReport {
  std::vector<Metric> metrics;
  // For SampleLog.
  std::vector<io::Json> answers;
  // A line for the user, or empty.
  std::string warning;
};

class DataLoader {
 public:
  virtual ~DataLoader() = default;

  virtual LoaderInfo info() const = 0;

  // Called before the first Step, once the weights are loaded. `policy`
  // outlives every later call. All ranks call this and Report together.
  virtual absl::Status Attach(Policy& /*policy*/) { return absl::OkStatus(); }
  virtual absl::StatusOr<LoaderReport> Report() { return LoaderReport(); }

  // Returns this rank's micro-batches of `step`, counted from 1: those numbered
  // rank, rank + ranks and so on. Every rank gets equally many, so the last may
  // be empty. Steps mostly come in order, but may start anywhere.
  virtual absl::StatusOr<std::vector<Batch>> Step(int64_t step) = 0;

  // Returns the micro-batches of all ranks in order, so that the caller can
  // share them out. Their count is a multiple of the ranks, so the last may be
  // empty. Requires LoaderInfo::whole_steps.
  virtual std::vector<Batch> WholeStep(int64_t /*step*/) const { return {}; }

  // Returns what `trainer eval` reports beside the loss. All ranks call it
  // together, and it may load the model's weights whole.
  virtual absl::StatusOr<Scores> Score(
      const inference::ServedModel& /*served*/) {
    return Scores();
  }

  // Returns the distinct target token ids in ascending order, or none if the
  // rows are not tokenised in advance.
  virtual std::vector<int32_t> TargetTokens() const { return {}; }

  // Loader state to save in checkpoints. It is the same on every rank. Restore
  // takes what State returned.
  virtual std::string State() const { return ""; }
  virtual void Restore(const std::string& /*state*/) {}
};

struct DataLoaders {
  // Either may be null.
  std::unique_ptr<DataLoader> train;
  std::unique_ptr<DataLoader> eval;
  // Whole lines for the user.
  std::string summary;
  // How the training rows differ from those that Temper 0.1.0 made of the same
  // files, as phrases for a notice. A run of that release resumes despite them.
  std::vector<std::string> corrections;
  // Whether any training row went through the chat template.
  bool has_conversations = false;
  // Settings beside the config's that a resumed run must not change.
  std::map<std::string, std::string> facts;
  // A classifier's labels, by id.
  std::vector<std::string> label_names;
};

}  // namespace temper::train

#endif  // TEMPER_TRAIN_DATA_LOADER_H_
