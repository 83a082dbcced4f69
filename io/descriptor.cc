#include "io/descriptor.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "absl/strings/str_cat.h"

namespace temper::io {

absl::Status FileError(const std::filesystem::path& path,
                       std::string_view action, int error) {
  const auto because = [&](absl::StatusCode code, std::string_view why) {
    return absl::Status(
        code, absl::StrCat(path.string(), ": cannot ", action, ": ", why, "."));
  };
  using enum absl::StatusCode;
  switch (error) {
    case ENOENT:
      return because(kNotFound, "no such file or folder. Check the path");
    case EISDIR:
      return because(kInvalidArgument, "it is a folder, not a file");
    case EEXIST:
    case ENOTDIR:
      return because(kInvalidArgument,
                     "a file stands where the path needs a folder");
    case EACCES:
    case EPERM:
      return because(kPermissionDenied,
                     "permission denied. Change the permissions, or choose "
                     "another folder");
    case EROFS:
      return because(kPermissionDenied,
                     "the file system is read-only. Choose another folder");
    case EDQUOT:
    case ENOSPC:
      return because(kResourceExhausted,
                     "the disk or your quota on it is full. Free some space, "
                     "or choose another folder");
    case EFBIG:
      return because(kResourceExhausted,
                     "the file is larger than this disk or `ulimit -f` allows");
    case EBUSY:
      return because(kInvalidArgument,
                     "it is a mount point, or in use. Name a path inside it");
    case ELOOP:
    case ENAMETOOLONG:
      return because(kInvalidArgument, std::generic_category().message(error));
    default:
      return because(kInternal, std::generic_category().message(error));
  }
}

absl::StatusOr<Descriptor> Descriptor::Open(
    const std::filesystem::path& path, int flags,
    const std::filesystem::path& shown) {
  const std::filesystem::path& name = shown.empty() ? path : shown;
  const int number =
      TEMP_FAILURE_RETRY(open(path.c_str(), flags | O_CLOEXEC, 0666));
  if (number < 0) {
    return FileError(name, (flags & O_ACCMODE) == O_RDONLY ? "read" : "write",
                     errno);
  }
  return Descriptor(number, name);
}

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  std::swap(number_, other.number_);
  std::swap(path_, other.path_);
  return *this;
}

absl::StatusOr<int64_t> Descriptor::Read(char* buffer, int64_t size) const {
  int64_t done = 0;
  while (done < size) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(read(number_, buffer + done, size - done));
    if (count < 0) return FileError(path_, "read", errno);
    if (count == 0) break;
    done += count;
  }
  return done;
}

absl::Status Descriptor::Write(std::string_view bytes, int64_t offset) const {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(
        offset < 0 ? write(number_, bytes.data(), bytes.size())
                   : pwrite(number_, bytes.data(), bytes.size(), offset));
    if (count < 0) return FileError(path_, "write", errno);
    bytes.remove_prefix(count);
    if (offset >= 0) offset += count;
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> Descriptor::Size() const {
  struct stat facts = {};
  if (fstat(number_, &facts) != 0) return FileError(path_, "read", errno);
  if (S_ISDIR(facts.st_mode)) return FileError(path_, "read", EISDIR);
  return facts.st_size;
}

absl::Status Descriptor::Truncate(int64_t size) const {
  if (TEMP_FAILURE_RETRY(ftruncate(number_, size)) != 0) {
    return FileError(path_, "write", errno);
  }
  return absl::OkStatus();
}

absl::Status Descriptor::Sync() const {
  // Some network file systems cannot sync a folder, and say EINVAL.
  if (TEMP_FAILURE_RETRY(fsync(number_)) != 0 && errno != EINVAL) {
    return FileError(path_, "write", errno);
  }
  return absl::OkStatus();
}

bool Descriptor::Lock(bool wait) const {
  const int operation = wait ? LOCK_EX : LOCK_EX | LOCK_NB;
  return TEMP_FAILURE_RETRY(flock(number_, operation)) == 0 ||
         errno != EWOULDBLOCK;
}

void Descriptor::Close() {
  if (is_open()) close(std::exchange(number_, -1));
}

}  // namespace temper::io
