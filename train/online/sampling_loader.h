// The data loader whose rows are the model's own answers to prompts.

#ifndef TEMPER_TRAIN_ONLINE_SAMPLING_LOADER_H_
#define TEMPER_TRAIN_ONLINE_SAMPLING_LOADER_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "data/load_questions.h"
#include "inference/request.h"
#include "train/modality.h"

namespace temper::train {

// A round samples answers for one step of the schedule over the prompts. An
// answer's draws follow from the seed, the round, and its place in the round.
// Document::index is that place.
class SamplingLoader : public DataLoader {
 public:
  struct Setup {
    const runtime::Rank* rank = nullptr;
    const inference::TextModel* text = nullptr;
    data::QuestionSet rows;
    data::Schedule schedule;
    inference::GenerationConfig generation;
    RandomKey key{0};
    int64_t max_positions = 0;
    int64_t micro_batch_size = 1;
    // The most prompts of a round, the answers to each, and the steps that use
    // each round.
    int64_t prompts = 1;
    int64_t group = 1;
    int64_t iterations = 1;
    int64_t steps = 0;
  };

  // Reads the prompts to train on, or else those to evaluate on. `rank` and
  // `modality` must outlive the loader.
  static absl::StatusOr<Setup> Prepare(const runtime::Rank& rank,
                                       const Config& config,
                                       const Modality& modality,
                                       const checkpoint::BaseModel& base,
                                       bool training, int64_t group,
                                       int64_t iterations);

  explicit SamplingLoader(Setup setup);

  LoaderInfo info() const override;
  absl::Status Attach(Policy& policy) override;
  absl::StatusOr<std::vector<Batch>> Step(int64_t step) override;
  absl::StatusOr<LoaderReport> Report() override;

 protected:
  // Sets `questions_` to those of a round, from 1.
  void Ask(int64_t round);

  // Asks, and then sets `answers_`.
  absl::Status Sample(int64_t round);

  // Returns this rank's micro-batches. Those answers that are not `used` are
  // left out of them, and do not change how the others are grouped.
  std::vector<Batch> Batches(absl::FunctionRef<bool(size_t)> used) const;

  const Setup setup_;
  Policy* policy_ = nullptr;
  // For each answer of the current round.
  std::vector<const data::Question*> questions_;
  std::vector<inference::Completion> answers_;
};

// Returns what a run knows of the training prompts in `setup`, with no loader
// yet.
DataLoaders LoadersFor(const SamplingLoader::Setup& setup);

}  // namespace temper::train

#endif  // TEMPER_TRAIN_ONLINE_SAMPLING_LOADER_H_
