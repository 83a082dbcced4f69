// Decodes utterances: WAV, FLAC, MP3, Ogg Vorbis and Opus, at any rate and with
// any channels, from files and from tars.

#ifndef TEMPER_DATA_SPEECH_AUDIO_H_
#define TEMPER_DATA_SPEECH_AUDIO_H_

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "base/status.h"
#include "data/speech/tar_index.h"
#include "data/speech/utterance.h"

namespace temper::data::speech {

// An utterance of unknown duration is read up to this many seconds.
inline constexpr double kMaxUndeclaredSeconds = 600;

// Thread-safe. A tar is indexed when it is first used.
class AudioReader {
 public:
  explicit AudioReader(int sample_rate) : sample_rate_(sample_rate) {}

  // Returns mono samples at the reader's rate. Errors name the manifest's line.
  //
  // DataLoss means audio that a run may skip: it is missing or undecodable, or
  // its length is more than kDurationTolerance from the manifest's. A channel
  // that the recording lacks is refused.
  absl::StatusOr<std::vector<float>> Read(const Utterance& utterance);

 private:
  struct Tar {
    std::once_flag once;
    absl::StatusOr<TarIndex> index;
  };

  absl::StatusOr<ByteSpan> FindMember(const Utterance& utterance);
  absl::StatusOr<std::vector<float>> Decode(const Utterance& utterance);

  const int sample_rate_;
  std::mutex mutex_;
  std::map<std::string, Tar> tars_;
};

}  // namespace temper::data::speech

#endif  // TEMPER_DATA_SPEECH_AUDIO_H_
