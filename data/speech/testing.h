// For tests: small audio files, tars and manifests.

#ifndef TEMPER_DATA_SPEECH_TESTING_H_
#define TEMPER_DATA_SPEECH_TESTING_H_

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

namespace temper::data::speech {

// Returns a sine wave of amplitude 0.5.
std::vector<float> Tone(double hertz, double seconds, int rate = 16000);

// Writes channels of equal length in the format of the path's extension: wav
// (as floats), flac, mp3, ogg or opus. Returns the path.
std::filesystem::path WriteAudio(
    const std::filesystem::path& path,
    const std::vector<std::vector<float>>& channels, int rate = 16000);

// Writes a tar of members given as name and content.
void WriteTar(const std::filesystem::path& path,
              const std::vector<std::pair<std::string, std::string>>& members);

// Writes ten clips of 1 s in five shards into `folder`, and returns the YAML of
// a bucketing data set over them that lacks only its seeds.
std::string WriteTenTarredClips(const std::filesystem::path& folder);

}  // namespace temper::data::speech

#endif  // TEMPER_DATA_SPEECH_TESTING_H_
