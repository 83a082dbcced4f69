#include "inference/transcripts.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

#include "absl/strings/numbers.h"
#include "data/prompts.h"
#include "data/speech/audio.h"
#include "data/speech/lines.h"
#include "inference/engine.h"
#include "models/whisper/model.h"

namespace temper::inference {
namespace {

namespace whisper = models::whisper;
using data::speech::Utterance;

// Each clip holds keys and values for every layer, half a GiB in a large model.
size_t ClipsAtOnce(const whisper::Config& config) {
  const int64_t bytes =
      8 * config.decoder.layers * config.encoder.positions * config.hidden_size;
  return std::clamp<int64_t>((int64_t{1} << 30) / bytes, 1, 8);
}

// Returns, for each clip, the likeliest language after the start token.
absl::StatusOr<std::vector<std::string>> DetectLanguages(
    const SpeechModel& speech, Engine& engine, std::vector<Request> requests) {
  const whisper::Vocabulary& vocabulary = speech.vocabulary;
  std::vector<int32_t> others(speech.config.vocab_size);
  std::iota(others.begin(), others.end(), 0);
  for (const auto& [code, token] : vocabulary.languages())
    std::erase(others, token);
  for (Request& request : requests) {
    request = {.prompt = {vocabulary.start()},
               .adapter = request.adapter,
               .clip = request.clip,
               .suppressed = others};
  }
  ABSL_ASSIGN_OR_RETURN(const std::vector<Completion> completions,
                        GenerateAll(engine, std::move(requests)));
  std::vector<std::string> languages;
  languages.reserve(completions.size());
  for (const Completion& completion : completions) {
    languages.push_back(vocabulary.tokenizer().Decode(completion.tokens));
  }
  return languages;
}

absl::Status TranscribeTogether(const SpeechModel& speech,
                                const ServedModel& served,
                                const GenerationConfig& config,
                                absl::Span<AudioRequest> clips,
                                std::vector<Transcript>& transcripts) {
  const whisper::Vocabulary& vocabulary = speech.vocabulary;
  std::vector<std::vector<float>> features;
  std::vector<int> adapters;
  std::vector<Request> requests;
  bool detect = false;
  for (AudioRequest& clip : clips) {
    features.push_back(std::move(clip.features));
    adapters.push_back(clip.adapter);
    Request& request = requests.emplace_back(config.NewRequest());
    request.adapter = clip.adapter;
    request.clip = static_cast<int>(requests.size() - 1);
    request.key = clip.key;
    request.suppressed = vocabulary.suppressed();
    request.suppressed_first = vocabulary.suppressed_first();
    detect |= clip.language.empty() && !vocabulary.languages().empty();
  }
  const whisper::Decoding decoding(served.built->model, served.rank->kernels(),
                                   features, speech.config.mel_bins, adapters);
  Engine engine(served.built->model, served.rank->kernels(),
                {.stop_tokens = {vocabulary.end()},
                 .hidden_states = std::bind_front(
                     &whisper::Decoding::HiddenStates, &decoding)});
  std::vector<std::string> languages(clips.size());
  if (detect) {
    ABSL_ASSIGN_OR_RETURN(languages, DetectLanguages(speech, engine, requests));
  }
  for (size_t i = 0; i < clips.size(); ++i) {
    ABSL_ASSIGN_OR_RETURN(
        requests[i].prompt,
        vocabulary.Prefix(
            clips[i].language.empty() ? languages[i] : clips[i].language,
            speech.settings.task));
    requests[i].max_new_tokens =
        std::min(config.max_new_tokens, speech.config.decoder.positions -
                                            std::ssize(requests[i].prompt));
  }

  ABSL_ASSIGN_OR_RETURN(std::vector<Completion> completions,
                        GenerateAll(engine, requests));
  for (size_t i = 0; i < clips.size(); ++i) {
    // Timestamps follow the special tokens, and are not marked as such.
    std::vector<int32_t> words = completions[i].tokens;
    std::erase_if(words,
                  [&](int32_t token) { return vocabulary.IsTimestamp(token); });
    completions[i].text =
        vocabulary.tokenizer().Decode(words, tokenizer::SpecialTokens::kSkip);
    transcripts.push_back({requests[i].prompt, std::move(completions[i])});
  }
  return absl::OkStatus();
}

struct AudioLine {
  Utterance utterance;
  AudioRequest request;
};

absl::StatusOr<AudioLine> CheckPrompt(const data::Prompt& prompt,
                                      const SpeechModel& speech,
                                      const ServedModel& served) {
  const auto* audio = std::get_if<data::AudioPrompt>(&prompt.input);
  if (audio == nullptr)
    return Refuse("the model takes speech, so give an audio_filepath.");
  ABSL_ASSIGN_OR_RETURN(
      data::speech::Line line,
      data::speech::ReadLine(audio->line, {.needs_duration = false}));
  if (line.marked_to_skip)
    return Refuse("_skipme is set, but every prompt gets an answer.");
  AudioLine checked{std::move(line.utterance)};
  checked.request.language = speech.LanguageOf(checked.utterance);
  if (!checked.request.language.empty()) {
    ABSL_RETURN_IF_ERROR(
        speech.vocabulary.LanguageCode(checked.request.language).status());
  }
  ABSL_ASSIGN_OR_RETURN(checked.request.adapter, served.Route(prompt.adapter));
  const std::string_view where = prompt.where;
  if (!absl::SimpleAtoi(where.substr(where.rfind(':') + 1),
                        &checked.utterance.line)) {
    checked.utterance.line = 0;
  }
  return checked;
}

absl::StatusOr<std::vector<float>> ReadFeatures(const Utterance& utterance,
                                                const SpeechModel& speech) {
  const auto samples =
      data::speech::AudioReader(whisper::kSampleRate).Read(utterance);
  if (!samples.ok()) return Refuse("%s", samples.status().message());
  const double seconds =
      static_cast<double>(samples->size()) / whisper::kSampleRate;
  if (seconds <= speech.max_seconds() + data::speech::kDurationTolerance) {
    return speech.extractor.Extract(*samples);
  }
  return Refuse(
      "%s: %s lasts %.2f s, but the model takes %g s. Give a line with "
      "`offset` and `duration` for each part.",
      utterance.Where(), utterance.audio, seconds, speech.max_seconds());
}

}  // namespace

absl::StatusOr<std::vector<Transcript>> Transcribe(
    const SpeechModel& speech, const ServedModel& served,
    const GenerationConfig& config, std::vector<AudioRequest> requests) {
  if (!config.stop.empty()) {
    return Refuse(
        "stop is for text models, and this one takes speech. Remove it.");
  }
  std::vector<Transcript> transcripts;
  const size_t together = ClipsAtOnce(speech.config);
  for (size_t first = 0; first < requests.size(); first += together) {
    ABSL_RETURN_IF_ERROR(TranscribeTogether(
        speech, served, config,
        absl::MakeSpan(requests).subspan(first, together), transcripts));
  }
  return transcripts;
}

absl::Status PrintTranscripts(const Config& config, const SpeechModel& speech,
                              const ServedModel& served, AnswerFormat format,
                              std::ostream& out) {
  const GenerationConfig& generation = config.generation;
  if (!generation.prompts || generation.message || generation.prompt) {
    return Refuse(
        "The model takes speech. Give prompts=FILE, whose lines are like "
        R"({"audio_filepath": "a.wav"}.)");
  }
  ABSL_ASSIGN_OR_RETURN(const auto prompts,
                        data::ReadPrompts(*generation.prompts));
  const data::speech::Origin origin{*generation.prompts};
  std::vector<AudioLine> lines;
  for (const data::Prompt& prompt : prompts) {
    absl::StatusOr<AudioLine> line = CheckPrompt(prompt, speech, served);
    ABSL_RETURN_IF_ERROR(At(prompt.where, line.status()));
    line->utterance.origin = &origin;
    line->request.key =
        RandomKey(config.seed).Fold("sample").Fold(lines.size());
    lines.push_back(*std::move(line));
  }
  ABSL_RETURN_IF_ERROR(served.LoadWhole());
  const size_t together = ClipsAtOnce(speech.config);
  for (size_t first = 0; first < lines.size() && out; first += together) {
    std::vector<AudioRequest> requests;
    for (const auto& [utterance, request] :
         absl::MakeSpan(lines).subspan(first, together)) {
      requests.push_back(request);
      ABSL_ASSIGN_OR_RETURN(requests.back().features,
                            ReadFeatures(utterance, speech));
    }
    ABSL_ASSIGN_OR_RETURN(
        const std::vector<Transcript> transcripts,
        Transcribe(speech, served, generation, std::move(requests)));
    size_t next = first;
    for (const auto& [prefix, completion] : transcripts) {
      out << AnswerLine(format, prefix, completion, prompts[next++].id);
    }
    out.flush();
  }
  return absl::OkStatus();
}

}  // namespace temper::inference
