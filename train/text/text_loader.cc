#include "train/text/text_loader.h"

#include <algorithm>
#include <utility>

#include "train/step/chunks.h"

namespace temper::train {
namespace {

data::BatchSize LargestChunk(const data::Schedule& schedule) {
  const data::Dataset& dataset = schedule.dataset();
  const data::BatchSize whole = schedule.largest_micro_batch();
  // For a long run, an upper bound replaces a scan of every step.
  constexpr int64_t kMostTokensToWalk = 4'000'000;
  data::BatchSize largest;
  int64_t walked = 0;
  for (int64_t step = 1; step <= schedule.steps() && walked < kMostTokensToWalk;
       ++step) {
    for (const data::MicroBatch& batch : schedule.Step(step)) {
      walked += std::ssize(batch.tokens);
      for (const data::MicroBatch& chunk :
           SplitIntoChunks(batch, dataset.pairs())) {
        const int64_t tokens = std::ssize(chunk.tokens);
        largest.tokens = std::max(largest.tokens, tokens);
        largest.targets = std::max(
            largest.targets,
            tokens - std::ranges::count(chunk.labels, data::kNoTarget));
      }
    }
  }
  if (walked < kMostTokensToWalk) return largest;
  int64_t longest = 0;
  for (int64_t row = 0; row < dataset.rows(); ++row) {
    longest = std::max(longest, dataset.Tokens(row));
  }
  const int64_t tokens = std::min(whole.tokens, kChunkTokens + longest);
  return {tokens, std::min(whole.targets, tokens)};
}

class TextLoader final : public DataLoader {
 public:
  TextLoader(data::Schedule schedule, int rank, int ranks)
      : schedule_(std::move(schedule)),
        rank_(rank),
        ranks_(ranks),
        info_{.steps = schedule_.steps(),
              .steps_per_epoch = schedule_.steps_per_epoch(),
              .documents = schedule_.dataset().documents(),
              .largest = schedule_.largest_micro_batch(),
              .largest_chunk = LargestChunk(schedule_),
              .fixed_rows_per_step = schedule_.fixed_rows_per_step(),
              .pairs = schedule_.dataset().pairs(),
              .whole_steps = true,
              .fingerprint = schedule_.dataset().fingerprint()} {}

  LoaderInfo info() const override { return info_; }

  absl::StatusOr<std::vector<Batch>> Step(int64_t step) override {
    std::vector<Batch> all = WholeStep(step);
    std::vector<Batch> own;
    for (size_t i = rank_; i < all.size(); i += ranks_) {
      own.push_back(std::move(all[i]));
    }
    return own;
  }

  std::vector<Batch> WholeStep(int64_t step) const override {
    std::vector<Batch> all;
    for (data::MicroBatch& rows : schedule_.Step(step)) {
      all.push_back({.rows = std::move(rows), .pairs = info_.pairs});
    }
    all.resize((all.size() + ranks_ - 1) / ranks_ * ranks_);
    return all;
  }

  std::vector<int32_t> TargetTokens() const override {
    std::vector<uint8_t> seen;
    for (int64_t row = 0; row < schedule_.dataset().rows(); ++row) {
      data::MicroBatch batch;
      schedule_.dataset().AppendTo(batch, row, 0);
      for (const int32_t label : batch.labels) {
        if (label == data::kNoTarget) continue;
        if (label >= std::ssize(seen)) seen.resize(label + 1);
        seen[label] = 1;
      }
    }
    std::vector<int32_t> tokens;
    for (int32_t token = 0; token < std::ssize(seen); ++token) {
      if (seen[token] != 0) tokens.push_back(token);
    }
    return tokens;
  }

 private:
  const data::Schedule schedule_;
  const size_t rank_;
  const size_t ranks_;
  const LoaderInfo info_;
};

}  // namespace

std::unique_ptr<DataLoader> MakeTextLoader(data::Schedule schedule, int rank,
                                           int ranks) {
  return std::make_unique<TextLoader>(std::move(schedule), rank, ranks);
}

}  // namespace temper::train
