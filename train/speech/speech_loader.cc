#include "train/speech/speech_loader.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>
#include <iterator>
#include <set>
#include <sstream>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/hash.h"
#include "data/speech/error_rates.h"
#include "data/speech/loader.h"
#include "inference/transcripts.h"
#include "models/whisper/model.h"

namespace temper::train {
namespace {

namespace whisper = models::whisper;
using data::speech::Clip;
using data::speech::Corpus;
using data::speech::LoadedStep;
using data::speech::Schedule;

// The largest micro-batch is estimated from at most this many clips.
constexpr int64_t kMostClipsToWalk = 500'000;
// The skipped share is taken over at least this many clips, so that a few early
// failures do not stop a large run.
constexpr int64_t kLeastClipsForShare = 1000;
// After this many warnings, only one in this many is shown.
constexpr int64_t kWarningInterval = 100;

std::string Fingerprint(const Corpus& corpus,
                        const data::speech::Config& config) {
  std::string facts =
      absl::StrCat(corpus.utterances.fingerprint(), " ", config.seed, " ",
                   config.shard_seed, " ", config.channel_selector.value_or(""),
                   registry::ToInlineYaml(registry::ToValue(config.sampling)));
  for (const data::speech::Stream& stream : corpus.streams) {
    absl::StrAppendFormat(&facts, " %d %d %a %v", stream.size,
                          stream.shards.size(), stream.share, stream.shuffle);
  }
  // Release 0.1.0 made other tokens of the same text.
  if (corpus.notes.contains(kTimestampsNote)) facts += " timestamps";
  return Sha256(facts);
}

absl::StatusOr<LoaderInfo> Describe(Schedule& schedule,
                                    const data::speech::Config& config,
                                    const inference::SpeechModel& speech) {
  const data::speech::UtteranceStore& utterances = schedule.corpus().utterances;
  LoaderInfo info{.steps = schedule.steps(),
                  .steps_per_epoch = schedule.StepsPerEpoch(),
                  .documents = utterances.size(),
                  .fingerprint = Fingerprint(schedule.corpus(), config)};
  // Assumes that the batch with the most audio also has the most text.
  data::speech::ScheduledBatch longest;
  int64_t walked = 0;
  for (int64_t step = 1; step <= info.steps && walked < kMostClipsToWalk;
       ++step) {
    for (const data::speech::ScheduledBatch& batch :
         schedule.Get(step).batches) {
      int64_t positions = 0;
      for (const uint32_t index : batch.utterances) {
        positions += speech.extractor.Positions(
            std::llround(utterances.duration(index) * whisper::kSampleRate));
      }
      info.audio_positions = std::max(info.audio_positions, positions);
      if (batch.seconds > longest.seconds) longest = batch;
      walked += std::ssize(batch.utterances);
    }
  }
  for (const uint32_t index : longest.utterances) {
    ABSL_ASSIGN_OR_RETURN(const auto utterance, utterances.Get(index));
    ABSL_ASSIGN_OR_RETURN(const std::vector<int32_t> tokens,
                          speech.Tokens(utterance));
    info.largest.tokens += std::ssize(tokens);
  }
  info.largest.targets = info.largest.tokens;
  info.largest_chunk = info.largest;
  return info;
}

class SpeechLoader final : public DataLoader {
 public:
  SpeechLoader(Schedule schedule, LoaderInfo info,
               const data::speech::Config& config,
               inference::GenerationConfig generation,
               const inference::SpeechModel& speech, const runtime::Rank& rank)
      : info_(std::move(info)),
        max_skipped_share_(config.max_skipped_share),
        generation_(std::move(generation)),
        speech_(speech),
        rank_(rank),
        loader_(std::move(schedule),
                {.rank = rank.data().rank(),
                 .world_size = rank.data().size(),
                 .threads = config.num_workers,
                 .sample_rate = whisper::kSampleRate,
                 .transform = [&speech](const std::vector<float>& samples) {
                   return speech.extractor.Extract(samples);
                 }}) {}

  LoaderInfo info() const override { return info_; }

  absl::StatusOr<std::vector<Batch>> Step(int64_t number) override {
    ABSL_ASSIGN_OR_RETURN(LoadedStep step, loader_.Load(number));
    ABSL_RETURN_IF_ERROR(CountLosses(step));
    const size_t ranks = rank_.data().size();
    const size_t rounds = (step.clips.size() + ranks - 1) / ranks;
    step.clips.resize(rounds * ranks);
    step.plan.batches.resize(rounds * ranks);
    std::vector<Batch> own;
    for (size_t i = rank_.data().rank(); i < step.clips.size(); i += ranks) {
      ABSL_ASSIGN_OR_RETURN(own.emplace_back(),
                            MakeBatch(step.plan.batches[i], step.clips[i]));
    }
    return own;
  }

  // The number of clips drawn, then the indices of the unusable ones.
  std::string State() const override {
    if (lost_.empty()) return absl::StrCat(drawn_);
    return absl::StrCat(drawn_, " ", absl::StrJoin(lost_, " "));
  }

  void Restore(const std::string& state) override {
    std::istringstream numbers(state);
    numbers >> drawn_;
    lost_ = {std::istream_iterator<uint32_t>(numbers), {}};
  }

  absl::StatusOr<Scores> Score(const inference::ServedModel& served) override {
    ABSL_RETURN_IF_ERROR(served.LoadWhole());
    data::speech::ErrorRates rates;
    int64_t unfinished = 0;
    for (int64_t number = 1; number <= info_.steps; ++number) {
      ABSL_ASSIGN_OR_RETURN(LoadedStep step, loader_.Load(number));
      std::vector<inference::AudioRequest> requests;
      std::vector<std::string> references;
      for (size_t i = rank_.data().rank(); i < step.clips.size();
           i += rank_.data().size()) {
        for (auto& [utterance, features] : step.clips[i]) {
          if (!features.ok()) continue;
          requests.push_back({*std::move(features),
                              speech_.LanguageOf(utterance),
                              served.default_route, RandomKey(utterance.line)});
          references.push_back(
              speech_.vocabulary.RemoveTimestamps(utterance.text.value_or("")));
        }
      }
      ABSL_ASSIGN_OR_RETURN(
          const std::vector<inference::Transcript> transcripts,
          inference::Transcribe(speech_, served, generation_,
                                std::move(requests)));
      for (size_t i = 0; i < transcripts.size(); ++i) {
        rates.Add(references[i], transcripts[i].completion.text);
        unfinished +=
            transcripts[i].completion.tokens.back() != speech_.vocabulary.end()
                ? 1
                : 0;
      }
      // Keeps the ranks' waits for each other short.
      ABSL_RETURN_IF_ERROR(rank_.data().Barrier());
    }
    ABSL_RETURN_IF_ERROR(rank_.data().Sum(absl::MakeSpan(&unfinished, 1)));
    if (unfinished > 0) {
      rank_.Say(
          absl::StrFormat("warning: transcripts cut at max_new_tokens (%d) or "
                          "at the decoder's length: %d",
                          generation_.max_new_tokens, unfinished));
    }
    Scores scores;
    for (const auto& [name, errors] : {std::pair{"wer", rates.words},
                                       {"cer", rates.characters},
                                       {"wer_raw", rates.raw_words}}) {
      std::array sums = {errors.edits, errors.reference_length};
      ABSL_RETURN_IF_ERROR(rank_.data().Sum(absl::MakeSpan(sums)));
      scores.emplace_back(name, data::speech::Errors{sums[0], sums[1]}.rate());
    }
    return scores;
  }

 private:
  // Tells every rank which clips were unusable, so that all stop together.
  absl::Status CountLosses(const LoadedStep& step) {
    std::vector<const Clip*> clips;
    std::vector<uint32_t> indices;
    std::vector<int64_t> failed;
    absl::Status refusal;
    for (size_t i = 0; i < step.clips.size(); ++i) {
      std::ranges::copy(step.plan.batches[i].utterances,
                        std::back_inserter(indices));
      for (const Clip& clip : step.clips[i]) {
        if (!absl::IsDataLoss(clip.values.status())) {
          refusal.Update(clip.values.status());
        }
        clips.push_back(&clip);
        failed.push_back(clip.values.ok() ? 0 : 1);
      }
    }
    ABSL_RETURN_IF_ERROR(rank_.ShareError(refusal));
    ABSL_RETURN_IF_ERROR(rank_.data().Sum(absl::MakeSpan(failed)));
    bool more_lost = false;
    for (size_t i = 0; i < clips.size(); ++i) {
      // A clip that failed before may have been repaired since.
      if (failed[i] == 0) lost_.erase(indices[i]);
      if (failed[i] == 0 || !lost_.insert(indices[i]).second) continue;
      more_lost = true;
      last_lost_ = clips[i]->utterance.Where();
      const int64_t count = std::ssize(lost_);
      if (!clips[i]->values.ok() &&
          (count < kWarningInterval || count % kWarningInterval == 0)) {
        std::cerr << absl::StrFormat("warning: %s Clips skipped so far: %d.\n",
                                     clips[i]->values.status().message(),
                                     count);
      }
    }
    drawn_ += std::ssize(clips);
    const int64_t lost = std::ssize(lost_);
    const int64_t total =
        std::min(info_.documents, std::max(drawn_, kLeastClipsForShare));
    if (!more_lost || (lost < total && !data::speech::TooManySkipped(
                                           lost, total, max_skipped_share_))) {
      return absl::OkStatus();
    }
    return Refuse(
        "%s: the audio of %d of %d clips could not be used, and "
        "max_skipped_share is %g. Fix the files that the warnings name, or "
        "raise it.",
        last_lost_, lost, total, max_skipped_share_);
  }

  absl::StatusOr<Batch> MakeBatch(const data::speech::ScheduledBatch& plan,
                                  std::vector<Clip>& clips) const {
    data::MicroBatch rows;
    std::vector<std::vector<float>> features;
    std::vector<int64_t> lengths;
    for (int64_t i = 0; i < std::ssize(clips); ++i) {
      if (!clips[i].values.ok()) continue;
      ABSL_ASSIGN_OR_RETURN(const std::vector<int32_t> tokens,
                            speech_.Tokens(clips[i].utterance));
      const int64_t begin = std::ssize(rows.tokens);
      rows.tokens.insert(rows.tokens.end(), tokens.begin(), tokens.end());
      rows.labels.insert(rows.labels.end(), tokens.begin() + 1, tokens.end());
      rows.labels.push_back(speech_.vocabulary.end());
      rows.documents.push_back({clips[i].utterance.Where(), plan.utterances[i],
                                plan.first_in_step + i, begin,
                                std::ssize(rows.tokens)});
      features.push_back(*std::move(clips[i].values));
      lengths.push_back(std::ssize(tokens));
    }
    return Batch{
        std::move(rows),
        whisper::AudioInputs(features, lengths, speech_.config.mel_bins)};
  }

  const LoaderInfo info_;
  const double max_skipped_share_;
  const inference::GenerationConfig generation_;
  const inference::SpeechModel& speech_;
  const runtime::Rank& rank_;
  data::speech::Loader loader_;
  // Since step 1, over all ranks.
  int64_t drawn_ = 0;
  std::set<uint32_t> lost_;
  std::string last_lost_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<DataLoader>> MakeSpeechLoader(
    Schedule schedule, const data::speech::Config& config,
    const inference::GenerationConfig& generation,
    const inference::SpeechModel& speech, const runtime::Rank& rank) {
  ABSL_ASSIGN_OR_RETURN(LoaderInfo info, Describe(schedule, config, speech));
  return std::make_unique<SpeechLoader>(std::move(schedule), std::move(info),
                                        config, generation, speech, rank);
}

}  // namespace temper::train
