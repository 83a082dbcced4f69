#include "train/speech/speech_modality.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "data/speech/print_batches.h"
#include "inference/transcripts.h"
#include "models/whisper/model.h"
#include "train/speech/speech_loader.h"

namespace temper::train {
namespace {

namespace whisper = models::whisper;
using data::speech::Schedule;
using data::speech::Screening;
using data::speech::Utterance;

enum class Use : uint8_t { kTraining, kEvaluation };

struct Planned {
  data::speech::Config config;
  Schedule schedule;
  std::string summary;
};

// See data::speech::CorpusOptions::screen.
absl::StatusOr<Screening> Screen(const inference::SpeechModel& speech,
                                 int64_t max_tokens,
                                 const Utterance& utterance) {
  if (utterance.excerpt.duration > speech.max_seconds()) {
    return Screening{absl::StrFormat(
        "clips skipped as longer than the model's %g s", speech.max_seconds())};
  }
  if (!utterance.text) {
    return Screening{"clips skipped for having no transcript (see text_field)"};
  }
  const whisper::Vocabulary& vocabulary = speech.vocabulary;
  ABSL_ASSIGN_OR_RETURN(
      std::vector<int32_t> tokens,
      vocabulary.Prefix(speech.LanguageOf(utterance), speech.settings.task));
  // A token is at least a byte, so most transcripts need not be encoded yet.
  if (std::ssize(tokens) + std::ssize(*utterance.text) > max_tokens) {
    ABSL_ASSIGN_OR_RETURN(tokens, speech.Tokens(utterance));
    if (std::ssize(tokens) > max_tokens) {
      return Screening{absl::StrFormat(
          "clips skipped for a transcript of more than %d tokens", max_tokens)};
    }
  }
  Screening kept;
  if (vocabulary.HasTimestamps(*utterance.text)) {
    kept.notes.emplace_back(kTimestampsNote);
  }
  if (vocabulary.HasControlTokensAsText(*utterance.text)) {
    kept.notes.emplace_back(
        "transcripts in which a special token or an unknown <|...|> is read as "
        "ordinary text");
  }
  return kept;
}

// See DataLoaders::corrections.
std::vector<std::string> Corrections(const data::speech::Corpus& corpus) {
  std::vector<std::string> corrections;
  if (corpus.overhanging > 0) {
    corrections.emplace_back(
        "cuts whose supervision reaches outside them are now skipped");
  }
  if (corpus.notes.contains(kTimestampsNote)) {
    corrections.emplace_back(
        "transcripts with timestamps no longer follow <|notimestamps|>");
  }
  return corrections;
}

// `speech` may be null.
absl::StatusOr<Planned> Plan(const Config& config, Use use,
                             const inference::SpeechModel* speech,
                             const runtime::Rank& rank) {
  const bool training = use == Use::kTraining;
  const char* key = training ? "train_dataset" : "eval_dataset";
  const registry::Value& dataset =
      training ? config.data.train_dataset : config.data.eval_dataset;
  if (dataset.is_null()) {
    return Refuse(
        "%s is not set. Name a NeMo manifest, a CutSet or a Shar folder.", key);
  }
  ABSL_ASSIGN_OR_RETURN(
      data::speech::Config keys,
      data::speech::ReadConfig(dataset, key, config.seed,
                               training && config.schedule.shuffle));
  data::speech::CorpusOptions options{
      .threads =
          std::clamp(config.compute.batching_workers, 1, rank.threads())};
  if (speech != nullptr) {
    if (keys.sample_rate != whisper::kSampleRate) {
      return Refuse(
          "%s: sample_rate is %d, but Whisper needs %d. Files may have any "
          "rate.",
          key, keys.sample_rate, whisper::kSampleRate);
    }
    options.screen = std::bind_front(
        Screen, std::cref(*speech),
        std::min(config.data.cutoff_len, speech->config.decoder.positions));
  }
  ABSL_ASSIGN_OR_RETURN(const auto corpus,
                        data::speech::LoadCorpus(keys, options));
  ABSL_ASSIGN_OR_RETURN(
      Schedule schedule,
      training ? Schedule::Create(corpus, keys, config.schedule)
               : Schedule::ForEvaluation(corpus, keys, config.schedule));
  return Planned{std::move(keys), std::move(schedule),
                 absl::StrCat(key, ": ", corpus->summary)};
}

absl::Status Print(const Config& config, const inference::SpeechModel* speech,
                   const runtime::Rank& rank, const data::PrintOptions& print,
                   std::ostream& out) {
  ABSL_ASSIGN_OR_RETURN(Planned planned,
                        Plan(config, Use::kTraining, speech, rank));
  rank.Say(planned.summary);
  return data::speech::PrintBatches(planned.schedule, print, rank.threads(),
                                    out);
}

absl::Status RefuseTextKeys(const Config& config) {
  const std::pair<bool, const char*> keys[] = {
      {config.data.eval_size != 0,
       "eval_size: give speech an eval_dataset of its own."},
      {!config.data.columns.empty(),
       "columns: speech has text_field and lang_field instead."},
      {config.chat.custom_chat_template.has_value(),
       "custom_chat_template: Whisper has none."},
      {config.mesh.cp_size != 1,
       "cp_size: Whisper has no context parallelism."}};
  for (const auto& [set, why] : keys) {
    if (set) return Refuse("%s", why);
  }
  return absl::OkStatus();
}

class SpeechModality final : public Modality {
 public:
  explicit SpeechModality(inference::SpeechModel speech)
      : speech_(std::move(speech)) {}

  absl::StatusOr<DataLoaders> TrainingLoaders(
      const Config& config, const LoaderOptions& options) const override {
    if (options.rows == data::RowKind::kPairs) {
      return Refuse(
          "Whisper is tuned on transcripts, with `train`, and not on "
          "preferences.");
    }
    if (const std::string& key = speech_.config.unsupported_in_training;
        !key.empty()) {
      return Refuse(
          "config.json sets '%s', which is not implemented. Turn it off in a "
          "local copy.",
          key);
    }
    DataLoaders loaders;
    ABSL_RETURN_IF_ERROR(AddLoader(config, Use::kTraining, options, loaders));
    if (!config.data.eval_dataset.is_null()) {
      ABSL_RETURN_IF_ERROR(
          AddLoader(config, Use::kEvaluation, options, loaders));
    }
    return loaders;
  }

  absl::StatusOr<DataLoaders> EvaluationLoader(
      const Config& config, const LoaderOptions& options) const override {
    DataLoaders loaders;
    ABSL_RETURN_IF_ERROR(AddLoader(config, Use::kEvaluation, options, loaders));
    return loaders;
  }

  absl::Status PrintBatches(const Config& config, const LoaderOptions& options,
                            const data::PrintOptions& print,
                            std::ostream& out) const override {
    return Print(config, &speech_, *options.rank, print, out);
  }

  const tokenizer::Tokenizer& tokenizer() const override {
    return speech_.vocabulary.tokenizer();
  }

  absl::Status Generate(const Config& config,
                        const inference::ServedModel& served,
                        inference::AnswerFormat format,
                        std::ostream& out) const override {
    return inference::PrintTranscripts(config, speech_, served, format, out);
  }

  absl::StatusOr<const inference::TextModel*> Text(
      std::string_view use) const override {
    return Refuse(
        "%s is for text models, and Whisper does not chat. `generate` "
        "transcribes the clips of prompts=FILE, and `eval` gives error rates.",
        use);
  }

  at::Tensor Probe(const models::Model& model,
                   const models::Pass& start) const override {
    kernels::Kernels& kernels = *start.kernels;
    std::vector<float> noise(whisper::kSampleRate);
    Random random(RandomKey(0));
    for (float& sample : noise)
      sample = static_cast<float>(random.Normal() / 10);
    const whisper::Decoding decoding(model, kernels,
                                     {speech_.extractor.Extract(noise)},
                                     speech_.config.mel_bins, {});
    const std::vector<int32_t> tokens = {speech_.vocabulary.start(), 0};
    const std::vector<models::DecodeCache::Chunk> chunks = {
        {0, std::ssize(tokens)}};
    models::DecodeCache cache;
    models::Pass pass{.kernels = &kernels};
    cache.Advance(chunks, pass);
    return (*model.head)(pass, decoding.HiddenStates(pass, tokens, chunks),
                         nullptr);
  }

  std::string WarningOfAdapter(
      const std::filesystem::path& folder) const override {
    return speech_.WarningOfOtherContext(folder);
  }

  absl::Status Export(const std::filesystem::path& folder) const override {
    return speech_.Export(folder);
  }

 private:
  absl::Status AddLoader(const Config& config, Use use,
                         const LoaderOptions& options,
                         DataLoaders& loaders) const {
    ABSL_RETURN_IF_ERROR(RefuseTextKeys(config));
    ABSL_ASSIGN_OR_RETURN(Planned planned,
                          Plan(config, use, &speech_, *options.rank));
    loaders.summary += planned.summary;
    if (speech_.settings.audio_context == "clip") {
      loaders.summary +=
          "  audio_context is clip: the encoder sees no padding, unlike in "
          "Transformers\n";
    }
    const bool training = use == Use::kTraining;
    if (training) loaders.corrections = Corrections(planned.schedule.corpus());
    std::unique_ptr<DataLoader>& loader =
        training ? loaders.train : loaders.eval;
    ABSL_ASSIGN_OR_RETURN(
        loader, MakeSpeechLoader(std::move(planned.schedule), planned.config,
                                 config.generation, speech_, *options.rank));
    return absl::OkStatus();
  }

  const inference::SpeechModel speech_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Modality>> OpenSpeechModality(
    const checkpoint::BaseModel& base, const std::filesystem::path& folder,
    const Config& config) {
  ABSL_ASSIGN_OR_RETURN(
      inference::SpeechModel speech,
      inference::SpeechModel::Load(base, folder, config.speech));
  return std::make_unique<SpeechModality>(std::move(speech));
}

absl::Status PrintSpeechBatches(const Config& config, const runtime::Rank& rank,
                                const data::PrintOptions& print,
                                std::ostream& out) {
  return Print(config, nullptr, rank, print, out);
}

}  // namespace temper::train
