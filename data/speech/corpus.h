// All the utterances that a config names, read from its manifests:
//
//   ABSL_ASSIGN_OR_RETURN(const Config config, ReadConfig(dataset, ...));
//   ABSL_ASSIGN_OR_RETURN(const auto corpus, LoadCorpus(config, {}));
//   std::cerr << corpus->summary;
//
// Every line is checked, and no audio is opened. docs/speech.md describes the
// formats.

#ifndef TEMPER_DATA_SPEECH_CORPUS_H_
#define TEMPER_DATA_SPEECH_CORPUS_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/status.h"
#include "data/speech/config.h"
#include "data/speech/store.h"

namespace temper::data::speech {

// A source that is no mix.
struct Stream {
  // Indices into the store. Each tar is a shard, and loose files make one.
  std::vector<std::vector<uint32_t>> shards;
  int64_t size = 0;
  // Its share of the draws. The shares of a corpus sum to 1.
  double share = 1;
  bool shuffle = false;
};

struct Corpus {
  UtteranceStore utterances;
  // None is empty.
  std::vector<Stream> streams;
  // Whether the shares come from weights, and not from sizes alone.
  bool weighted = false;
  // How many lines were unusable. Those that the config filters out are not.
  int64_t skipped = 0;
  // Whole lines for the user: clips, hours, and what was left out and why.
  std::string summary;
};

struct CorpusOptions {
  int threads = 1;
  // What the model cannot use. Returns a heading for the count of such clips,
  // like "clips skipped as longer than 30 s", or "" to keep the clip. An error
  // refuses the corpus. Called from several threads.
  std::function<absl::StatusOr<std::string>(const Utterance&)> screen;
};

// Refuses a source that is left empty, and more skips than TooManySkipped
// allows.
absl::StatusOr<std::shared_ptr<const Corpus>> LoadCorpus(
    const Config& config, const CorpusOptions& options);

// Whether a run must stop that could not use `skipped` of `total` clips.
bool TooManySkipped(int64_t skipped, int64_t total, double max_share);

}  // namespace temper::data::speech

#endif  // TEMPER_DATA_SPEECH_CORPUS_H_
