#include "io/tensorboard.h"

#include <unistd.h>

#include <bit>
#include <chrono>
#include <string_view>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace temper::io {
namespace {

// The numbers of the protocol buffer fields that are used, by message.
constexpr int kEventWallTime = 1;
constexpr int kEventStep = 2;
constexpr int kEventFileVersion = 3;
constexpr int kEventSummary = 5;
constexpr int kEventSessionLog = 7;
constexpr int kSummaryValue = 1;
constexpr int kValueTag = 1;
constexpr int kValueSimpleValue = 2;
constexpr int kSessionLogStatus = 1;
constexpr int kStatusStart = 1;

template <typename T>
std::string LittleEndian(T value) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

std::string Varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

// A field starts with its number and, in the low three bits, its wire type.
std::string IntegerField(int number, int64_t value) {
  return Varint(number << 3) + Varint(value);
}
std::string DoubleField(int number, double value) {
  return Varint(number << 3 | 1) + LittleEndian(value);
}
std::string BytesField(int number, std::string_view value) {
  return absl::StrCat(Varint(number << 3 | 2), Varint(value.size()), value);
}
std::string FloatField(int number, float value) {
  return Varint(number << 3 | 5) + LittleEndian(value);
}

std::string MaskedCrc(std::string_view bytes) {
  const auto crc = static_cast<uint32_t>(absl::ComputeCrc32c(bytes));
  return LittleEndian<uint32_t>(std::rotr(crc, 15) + 0xa282ead8);
}

double Now() {
  const auto time = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration<double>(time).count();
}

// Returns an Event with `field` as its content, framed as a TFRecord.
std::string EventRecord(int64_t step, std::string_view field) {
  const std::string event = absl::StrCat(DoubleField(kEventWallTime, Now()),
                                         IntegerField(kEventStep, step), field);
  const std::string size = LittleEndian<uint64_t>(event.size());
  return absl::StrCat(size, MaskedCrc(size), event, MaskedCrc(event));
}

}  // namespace

absl::StatusOr<TensorBoardWriter> TensorBoardWriter::Create(
    const std::filesystem::path& folder, int64_t first_step) {
  // TensorBoard reads a folder's files in the order of their names.
  const std::string name =
      absl::StrFormat("events.out.tfevents.%.6f.%d", Now(), getpid());
  ABSL_ASSIGN_OR_RETURN(Appender file, Appender::Open(folder / name));
  ABSL_RETURN_IF_ERROR(file.Append(
      EventRecord(0, BytesField(kEventFileVersion, "brain.Event:2")) +
      EventRecord(first_step,
                  BytesField(kEventSessionLog,
                             IntegerField(kSessionLogStatus, kStatusStart)))));
  return TensorBoardWriter(std::move(file));
}

absl::Status TensorBoardWriter::Write(int64_t step,
                                      const std::vector<Scalar>& scalars) {
  std::string summary;
  for (const auto& [tag, value] : scalars) {
    summary += BytesField(
        kSummaryValue,
        BytesField(kValueTag, tag) +
            FloatField(kValueSimpleValue, static_cast<float>(value)));
  }
  return file_.Append(EventRecord(step, BytesField(kEventSummary, summary)));
}

}  // namespace temper::io
