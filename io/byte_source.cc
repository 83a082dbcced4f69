#include "io/byte_source.h"

#include <fcntl.h>

#include <span>
#include <string_view>
#include <utility>

#include "io/descriptor.h"

#define ZLIB_CONST
#include "zlib.h"
#include "zstd.h"

namespace temper::io {
namespace {

class PlainSource : public ByteSource {
 public:
  // `start` is what has been read from `file` already.
  PlainSource(Descriptor file, std::string start)
      : file_(std::move(file)), start_(std::move(start)) {}

  const std::string& path() const { return file_.path().native(); }

  absl::StatusOr<bool> AppendBlock(std::string& out) override {
    const int64_t wanted = kBlockBytes - start_.size();
    out += std::exchange(start_, {});
    const size_t size = out.size();
    out.resize(size + wanted);
    ABSL_ASSIGN_OR_RETURN(const int64_t count, file_.Read(&out[size], wanted));
    out.resize(size + count);
    return count == wanted;
  }

 private:
  Descriptor file_;
  std::string start_;
};

// Reads any number of compressed frames, one after another.
class CompressedSource : public ByteSource {
 public:
  explicit CompressedSource(PlainSource file) : file_(std::move(file)) {}
  CompressedSource(const CompressedSource&) = delete;
  CompressedSource& operator=(const CompressedSource&) = delete;

  absl::StatusOr<bool> AppendBlock(std::string& out) final {
    out.resize(out.size() + kBlockBytes);
    std::span<char> room = std::span(out).last(kBlockBytes);
    while (!room.empty()) {
      if (input_.empty()) {
        ABSL_RETURN_IF_ERROR(ReadInput());
      }
      if (input_.empty() && between_frames_) break;
      ABSL_RETURN_IF_ERROR(At(file_.path(), Advance(room)));
    }
    out.resize(out.size() - room.size());
    return room.empty();
  }

 private:
  // Takes from the front of `input` and fills the front of `room`, shortening
  // both. Returns whether a frame has ended.
  virtual absl::StatusOr<bool> Decompress(std::string_view& input,
                                          std::span<char>& room) = 0;

  absl::Status ReadInput() {
    block_.clear();
    ABSL_RETURN_IF_ERROR(file_.AppendBlock(block_).status());
    input_ = block_;
    return absl::OkStatus();
  }

  absl::Status Advance(std::span<char>& room) {
    const size_t had_input = input_.size();
    const size_t had_room = room.size();
    ABSL_ASSIGN_OR_RETURN(between_frames_, Decompress(input_, room));
    if (had_input == 0 && room.size() == had_room && !between_frames_) {
      return Refuse("the compressed data is cut short. Copy the file again.");
    }
    consumed_ += had_input - input_.size();
    produced_ += had_room - room.size();
    if (produced_ > kExpansionGraceBytes + kMaxExpansion * consumed_) {
      return Refuse(
          "expands to more than %d times its size, which is the limit. If the "
          "file is sound, decompress it first.",
          kMaxExpansion);
    }
    return absl::OkStatus();
  }

  PlainSource file_;
  std::string block_;
  std::string_view input_;  // The unread end of block_.
  bool between_frames_ = true;
  int64_t consumed_ = 0;
  int64_t produced_ = 0;
};

class GzipSource : public CompressedSource {
 public:
  explicit GzipSource(PlainSource file) : CompressedSource(std::move(file)) {
    inflateInit2(&stream_, MAX_WBITS + 16);  // 16 asks for gzip's framing.
  }
  ~GzipSource() override { inflateEnd(&stream_); }

 private:
  absl::StatusOr<bool> Decompress(std::string_view& input,
                                  std::span<char>& room) override {
    stream_.next_in = reinterpret_cast<const Bytef*>(input.data());
    stream_.avail_in = input.size();
    stream_.next_out = reinterpret_cast<Bytef*>(room.data());
    stream_.avail_out = room.size();
    const int result = inflate(&stream_, Z_NO_FLUSH);
    if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR) {
      return Refuse("the gzip data is damaged (%s). Copy the file again.",
                    stream_.msg != nullptr ? stream_.msg : zError(result));
    }
    input.remove_prefix(input.size() - stream_.avail_in);
    room = room.last(stream_.avail_out);
    if (result == Z_STREAM_END) inflateReset(&stream_);
    return result == Z_STREAM_END;
  }

  z_stream stream_ = {};
};

class ZstdSource : public CompressedSource {
 public:
  using CompressedSource::CompressedSource;
  ~ZstdSource() override { ZSTD_freeDStream(stream_); }

 private:
  absl::StatusOr<bool> Decompress(std::string_view& input,
                                  std::span<char>& room) override {
    ZSTD_inBuffer in = {input.data(), input.size(), 0};
    ZSTD_outBuffer out = {room.data(), room.size(), 0};
    const size_t result = ZSTD_decompressStream(stream_, &out, &in);
    if (ZSTD_isError(result) != 0) {
      return Refuse(
          "cannot read the zstd data (%s). Copy the file again, or decompress "
          "it first.",
          ZSTD_getErrorName(result));
    }
    input.remove_prefix(in.pos);
    room = room.subspan(out.pos);
    return result == 0;
  }

  ZSTD_DStream* stream_ = ZSTD_createDStream();
};

}  // namespace

absl::StatusOr<std::unique_ptr<ByteSource>> ByteSource::Open(
    const std::filesystem::path& path) {
  ABSL_ASSIGN_OR_RETURN(Descriptor file, Descriptor::Open(path, O_RDONLY));
  std::string magic(4, '\0');
  ABSL_ASSIGN_OR_RETURN(const int64_t count,
                        file.Read(magic.data(), magic.size()));
  magic.resize(count);
  PlainSource plain(std::move(file), magic);
  if (magic.starts_with("\x1f\x8b")) {
    return std::make_unique<GzipSource>(std::move(plain));
  }
  // pzstd starts with a frame that is to be skipped.
  if (magic == "\x28\xb5\x2f\xfd" || magic == "\x50\x2a\x4d\x18") {
    return std::make_unique<ZstdSource>(std::move(plain));
  }
  return std::make_unique<PlainSource>(std::move(plain));
}

}  // namespace temper::io
