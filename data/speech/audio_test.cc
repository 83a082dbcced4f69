// From manifests to samples.

#include "data/speech/audio.h"

#include <archive.h>
#include <archive_entry.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/testing.h"
#include "data/speech/loader.h"
#include "data/speech/testing.h"
#include "io/file.h"

namespace temper::data::speech {
namespace {

using Samples = std::vector<float>;

// Leaves out the ends, where filters and codecs ring.
double Gap(const Samples& a, const Samples& b) {
  if (a.size() != b.size()) return std::numeric_limits<double>::infinity();
  double gap = 0;
  for (size_t i = 1000; i + 1000 < a.size(); ++i)
    gap = std::max<double>(gap, std::abs(a[i] - b[i]));
  return gap;
}

Config ConfigOf(const std::string& keys) {
  return Must(ReadConfig(Must(registry::ParseYaml("{" + keys + "}", "a.yaml")),
                         "data", 0, false));
}

class AudioTest : public ::testing::Test {
 protected:
  // Reads the first clip of a manifest with one line.
  absl::StatusOr<Samples> ReadLine(const std::string& line,
                                   const std::string& keys = "") {
    const auto manifest = WriteTestFile(folder_ / "m.json", line);
    ABSL_ASSIGN_OR_RETURN(
        const auto corpus,
        LoadCorpus(ConfigOf(absl::StrCat(
                       "manifest_filepath: ", manifest.string(), ", ", keys)),
                   {}));
    return AudioReader(16000).Read(Must(corpus->utterances.Get(0)));
  }

  absl::StatusOr<Samples> Read(const std::string& file, double duration,
                               const std::string& fields = "",
                               const std::string& keys = "") {
    return ReadLine(
        absl::StrFormat(R"({"audio_filepath": "%s", "duration": %g%s})", file,
                        duration, fields),
        keys);
  }

  static void ExpectSkippable(const absl::StatusOr<Samples>& result,
                              const char* why) {
    EXPECT_EQ(result.status().code(), absl::StatusCode::kDataLoss);
    EXPECT_THAT(result.status().message(),
                ::testing::AllOf(::testing::HasSubstr("m.json:1"),
                                 ::testing::HasSubstr(why)));
  }

  const std::filesystem::path folder_ = ScratchDir();
};

TEST_F(AudioTest, EveryRateAndFormatGivesTheSameTone) {
  struct Case {
    const char* file;
    int rate;
    double tolerance;
  };
  for (const Case& c : {Case{"a.wav", 8000, 1e-4},
                        {"a.wav", 16000, 0},
                        {"a.wav", 44100, 1e-4},
                        {"a.flac", 22050, 1e-4},
                        {"a.mp3", 44100, 0.05},
                        {"a.ogg", 16000, 0.05},
                        {"a.opus", 48000, 0.05}}) {
    WriteAudio(folder_ / c.file, {Tone(1000, 1, c.rate)}, c.rate);
    EXPECT_LE(Gap(Must(Read(c.file, 1)), Tone(1000, 1)), c.tolerance)
        << c.file << c.rate;
  }
}

TEST_F(AudioTest, ChannelsArePickedOrAveraged) {
  const Samples left = Tone(300, 1);
  const Samples right = Tone(700, 1);
  WriteAudio(folder_ / "a.wav", {left, right});
  Samples mean;
  for (size_t i = 0; i < left.size(); ++i)
    mean.push_back((left[i] + right[i]) / 2);
  EXPECT_EQ(
      Gap(Must(Read("a.wav", 1, R"(, "mic": 1)", "channel_selector: mic")),
          right),
      0);
  EXPECT_EQ(Gap(Must(Read("a.wav", 1, "", "channel_selector: mic")), mean), 0);
  EXPECT_EQ(Gap(Must(Read("a.wav", 1, R"(, "channel_selector": 0)")), left), 0);
  EXPECT_TRUE(Refused(Read("a.wav", 1, "", "channel_selector: 2"),
                      {"m.json:1", "a.wav", "channel 2", "has 2"}));
}

TEST_F(AudioTest, ALengthMayDifferALittle) {
  WriteAudio(folder_ / "a.wav", {Tone(300, 1.94)});
  WriteAudio(folder_ / "b.wav", {Tone(300, 0.5)});
  EXPECT_EQ(Must(Read("a.wav", 2)).size(), 31040);
  ExpectSkippable(Read("b.wav", 2),
                  "b.wav: has 0.50 s of audio, but the manifest says 2.00 s");
  ExpectSkippable(Read("a.wav", 1),
                  "has 1.94 s of audio, but the manifest says 1.00 s");
  ExpectSkippable(Read("a.wav", 1, R"(, "offset": 5)"),
                  "0.00 s of audio from 5.00 s");
}

TEST_F(AudioTest, DamagedAudioCanBeSkipped) {
  ExpectSkippable(Read("a.wav", 1), "no file");
  WriteTestFile(folder_ / "a.wav", "<html>Not found</html>");
  ExpectSkippable(Read("a.wav", 1), "cannot be decoded");
  WriteAudio(folder_ / "a.wav", {Samples(16000, std::nanf(""))});
  ExpectSkippable(Read("a.wav", 1), "not finite");
  WriteAudio(folder_ / "a.wav", {Samples(500)}, 500);
  ExpectSkippable(Read("a.wav", 1), "500 Hz, outside the limit of 1000 to");
  for (const char* file : {"a.wav", "a.flac"}) {
    const std::string whole =
        Must(io::ReadFile(WriteAudio(folder_ / file, {Tone(300, 2)})));
    WriteTestFile(folder_ / file, whole.substr(0, whole.size() / 2));
    ExpectSkippable(Read(file, 2), "the manifest says 2.00 s");
  }
}

// libsndfile has one error for all threads.
TEST_F(AudioTest, EachThreadHearsWhyItsOwnFileDoesNotOpen) {
  const std::string wav =
      Must(io::ReadFile(WriteAudio(folder_ / "a.wav", {Tone(300, 1)})));
  WriteTestFile(folder_ / "header.wav", wav.substr(0, wav.find("data")));
  WriteTestFile(folder_ / "page.wav", "<html>Not found</html>");
  const Origin origin{folder_ / "m.json"};
  AudioReader reader(16000);
  const auto read = [&](const char* file, const char* why) {
    for (int i = 0; i < 2000 && !HasFailure(); ++i) {
      ExpectSkippable(
          reader.Read({.audio = file, .origin = &origin, .line = 1}), why);
    }
  };
  const std::jthread other(read, "header.wav", "No 'data' chunk");
  read("page.wav", "Format not recognised");
}

TEST_F(AudioTest, SegmentsOfFilesAndOfMembers) {
  const Samples whole = Tone(313, 2);
  const Samples part(whole.begin() + 8001, whole.begin() + 24001);
  const std::string bytes =
      Must(io::ReadFile(WriteAudio(folder_ / "a.wav", {whole})));
  const std::string name = std::string(120, 'x') + "é";
  WriteTar(
      folder_ / "t.tar",
      {{"other.txt", "?"}, {"./" + name + ".wav", bytes}, {"z.wav", bytes}});
  const std::string tarred =
      "tarred_audio_filepaths: " + (folder_ / "t.tar").string();
  // The offset is 8000.5 samples, which rounds up.
  const std::string offset = R"(, "offset": 0.50003125)";
  EXPECT_TRUE(Must(Read("a.wav", 1, offset)) == part);
  EXPECT_TRUE(Must(Read(name + "-sub1.wav", 1, offset, tarred)) == part);
  EXPECT_TRUE(Must(Read(name + ".wav", 1.9, offset, tarred)) == whole);
  ExpectSkippable(Read("b.wav", 2, "", tarred), "no member b.wav");
  std::filesystem::resize_file(folder_ / "t.tar", bytes.size() * 3 / 2);
  EXPECT_OK(Read(name + ".wav", 2, "", tarred));
  ExpectSkippable(Read("z.wav", 2, "", tarred), "cut short");
}

TEST_F(AudioTest, AStreamNeedNotStateItsLength) {
  std::string flac =
      Must(io::ReadFile(WriteAudio(folder_ / "a.flac", {Tone(313, 2)})));
  const Samples whole = Must(Read("a.flac", 2));
  // The count of samples in STREAMINFO, which an encoder into a pipe leaves 0.
  flac.replace(22, 4, 4, '\0');
  WriteTestFile(folder_ / "a.flac", flac);
  WriteTar(folder_ / "t.tar", {{"a.flac", flac}});
  const std::string tarred =
      "tarred_audio_filepaths: " + (folder_ / "t.tar").string();
  EXPECT_TRUE(Must(Read("a.flac", 2, R"(, "offset": 7)", tarred)) == whole);
  EXPECT_TRUE(Must(Read("a.flac", 1, R"(, "offset": 1)", tarred)) ==
              Samples(whole.begin() + 16000, whole.end()));
  ExpectSkippable(Read("a.flac", 1), "has 2.00 s of audio");
}

// The data of a sparse member lacks its holes, so it is not the file's bytes.
TEST_F(AudioTest, ASparseMemberIsNotReadAsItLies) {
  Samples samples = Tone(300, 1);
  std::fill_n(samples.begin() + 2000, 4000, 0);
  const std::string wav =
      Must(io::ReadFile(WriteAudio(folder_ / "a.wav", {samples})));
  const std::string path = folder_ / "t.tar";
  archive* tar = archive_write_new();
  archive_write_set_format_pax(tar);
  ASSERT_EQ(archive_write_open_filename(tar, path.c_str()), ARCHIVE_OK);
  for (const char* name : {"a.wav", "b.wav"}) {
    archive_entry* entry = archive_entry_new();
    archive_entry_set_pathname(entry, name);
    archive_entry_set_filetype(entry, AE_IFREG);
    archive_entry_set_size(entry, std::ssize(wav));
    archive_entry_sparse_add_entry(entry, 0, 12288);
    archive_entry_sparse_add_entry(entry, 16384, std::ssize(wav) - 16384);
    archive_write_header(tar, entry);
    archive_write_data(tar, wav.data(), wav.size());
    archive_entry_free(entry);
  }
  archive_write_free(tar);
  ExpectSkippable(Read("a.wav", 1, "", "tarred_audio_filepaths: " + path),
                  "a sparse file");
}

TEST_F(AudioTest, SpeedChangesLengthAndPitch) {
  WriteAudio(folder_ / "a.wav", {Tone(1000, 0.9)});
  EXPECT_LT(
      Gap(Must(Read("a.wav", 0.9, "", "perturb_speed: true")), Tone(900, 1)),
      1e-4);
}

TEST_F(AudioTest, ARankDecodesItsOwnBatchesOnAnyThreads) {
  const Config config = ConfigOf(WriteTenTarredClips(folder_));
  const auto corpus = Must(LoadCorpus(config, {}));
  for (const int threads : {1, 4}) {
    Loader loader(
        Must(Schedule::Create(corpus, config, {.global_batch_size = 2})),
        {.rank = 1, .world_size = 2, .threads = threads});
    for (const int number : {1, 2, 5, 6, 3}) {
      const LoadedStep step = Must(loader.Load(number));
      for (const Clip& clip : step.clips.at(0))
        EXPECT_TRUE(clip.values->empty());
      for (const Clip& clip : step.clips.at(1)) {
        EXPECT_TRUE(Must(clip.values) ==
                    Tone(100 * (std::stoi(clip.utterance.id) + 1), 1));
      }
    }
  }
}

}  // namespace
}  // namespace temper::data::speech
