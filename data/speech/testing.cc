#include "data/speech/testing.h"

#include <archive.h>
#include <archive_entry.h>
#include <sndfile.h>

#include <cmath>
#include <map>
#include <numbers>

#include "absl/strings/str_format.h"
#include "base/testing.h"
#include "io/file.h"

namespace temper::data::speech {

std::vector<float> Tone(double hertz, double seconds, int rate) {
  std::vector<float> samples(std::lround(seconds * rate));
  for (int i = 0; i < std::ssize(samples); ++i) {
    samples[i] = static_cast<float>(
        std::sin(2 * std::numbers::pi * hertz * i / rate) / 2);
  }
  return samples;
}

std::filesystem::path WriteAudio(
    const std::filesystem::path& path,
    const std::vector<std::vector<float>>& channels, int rate) {
  const std::map<std::string, int> formats = {
      {".wav", SF_FORMAT_WAV | SF_FORMAT_FLOAT},
      {".flac", SF_FORMAT_FLAC | SF_FORMAT_PCM_16},
      {".mp3", SF_FORMAT_MPEG | SF_FORMAT_MPEG_LAYER_III},
      {".ogg", SF_FORMAT_OGG | SF_FORMAT_VORBIS},
      {".opus", SF_FORMAT_OGG | SF_FORMAT_OPUS}};
  std::vector<float> frames;
  for (size_t i = 0; i < channels[0].size(); ++i) {
    for (const std::vector<float>& channel : channels)
      frames.push_back(channel[i]);
  }
  SF_INFO info = {.samplerate = rate,
                  .channels = static_cast<int>(channels.size()),
                  .format = formats.at(path.extension())};
  SNDFILE* file = sf_open(path.c_str(), SFM_WRITE, &info);
  CHECK(file != nullptr) << sf_strerror(nullptr);
  sf_write_float(file, frames.data(), std::ssize(frames));
  sf_close(file);
  return path;
}

void WriteTar(const std::filesystem::path& path,
              const std::vector<std::pair<std::string, std::string>>& members) {
  archive* tar = archive_write_new();
  archive_write_set_format_gnutar(tar);
  CHECK_EQ(archive_write_open_filename(tar, path.c_str()), ARCHIVE_OK);
  for (const auto& [name, content] : members) {
    archive_entry* entry = archive_entry_new();
    archive_entry_set_pathname(entry, name.c_str());
    archive_entry_set_filetype(entry, AE_IFREG);
    archive_entry_set_size(entry, std::ssize(content));
    archive_write_header(tar, entry);
    archive_write_data(tar, content.data(), content.size());
    archive_entry_free(entry);
  }
  archive_write_free(tar);
}

std::string WriteTenTarredClips(const std::filesystem::path& folder) {
  std::string manifest;
  for (int shard = 0; shard < 5; ++shard) {
    std::vector<std::pair<std::string, std::string>> members;
    for (const int clip : {2 * shard, 2 * shard + 1}) {
      const auto audio =
          WriteAudio(folder / "clip.wav", {Tone(100 * (clip + 1), 1)});
      members.emplace_back(absl::StrFormat("%d.wav", clip),
                           Must(io::ReadFile(audio)));
      absl::StrAppendFormat(
          &manifest,
          R"({"audio_filepath": "%d.wav", "duration": 1.0, "text": "clip %d", "shard_id": %d})"
          "\n",
          clip, clip, shard);
    }
    WriteTar(folder / absl::StrFormat("audio_%d.tar", shard), members);
  }
  return absl::StrFormat(
      "manifest_filepath: %s, tarred_audio_filepaths: "
      "%s/audio__OP_0..4_CL_.tar, sample_rate: 16000, shuffle: true, "
      "use_lhotse: true, num_workers: 1, use_bucketing: true, "
      "concurrent_bucketing: false, num_buckets: 2, drop_last: false, "
      "batch_duration: 4, quadratic_duration: 15, shuffle_buffer_size: 10, "
      "bucket_buffer_size: 100",
      WriteTestFile(folder / "manifest.json", manifest).string(),
      folder.string());
}

}  // namespace temper::data::speech
