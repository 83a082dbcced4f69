#include "inference/scorers/line_process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/text.h"

namespace temper::inference {
namespace {

constexpr size_t kLongestReply = 64 << 10;

// Returns the error number, or 0.
int Spawn(std::vector<std::string>& argv, int input, int output, pid_t& pid) {
  std::vector<char*> words;
  words.reserve(argv.size() + 1);
  for (std::string& word : argv) words.push_back(word.data());
  words.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  // In a group of its own, it is spared the Ctrl-C that asks a run to save.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t all;
  sigfillset(&all);
  posix_spawnattr_setsigdefault(&attributes, &all);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF);
  const int error = posix_spawnp(&pid, words[0], &actions, &attributes,
                                 words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

}  // namespace

absl::StatusOr<std::unique_ptr<LineProcess>> LineProcess::Start(
    std::vector<std::string> argv) {
  std::array input = {-1, -1};
  std::array output = {-1, -1};
  pid_t pid = 0;
  const int error = pipe2(input.data(), O_CLOEXEC) != 0 ||
                            pipe2(output.data(), O_CLOEXEC) != 0
                        ? errno
                        : Spawn(argv, input[0], output[1], pid);
  close(input[0]);
  close(output[1]);
  if (error == 0) {
    fcntl(input[1], F_SETFL, O_NONBLOCK);
    return std::make_unique<LineProcess>(pid, input[1], output[0]);
  }
  close(input[1]);
  close(output[0]);
  return Refuse(
      "cannot start '%s': %s. Give the program and each argument as an item of "
      "a list, as in [python3, score.py].",
      argv[0], std::strerror(error));
}

LineProcess::~LineProcess() {
  close(input_);
  AwaitEnd();
  // The child has not been reaped, so its number still names its group.
  kill(-pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
  close(output_);
}

absl::StatusOr<std::string> LineProcess::Ask(std::string_view line,
                                             absl::Duration timeout) {
  const std::string request = absl::StrCat(line, "\n");
  std::string_view unsent = request;
  std::string reply;
  const absl::Time deadline = absl::Now() + timeout;
  while (!reply.ends_with('\n') && reply.size() <= kLongestReply) {
    const int64_t left = absl::ToInt64Milliseconds(deadline - absl::Now());
    if (left < 0) {
      return absl::DeadlineExceededError(absl::StrCat(
          "the program gave no whole line in ", absl::FormatDuration(timeout),
          ". It must flush its output after each. If it is only slow, raise "
          "`timeout`."));
    }
    std::array<pollfd, 2> ends = {
        {{output_, POLLIN}, {unsent.empty() ? -1 : input_, POLLOUT}}};
    poll(ends.data(), ends.size(),
         static_cast<int>(std::min<int64_t>(left, 1000)));
    bool ended = (ends[1].revents & POLLERR) != 0;
    if (ends[1].revents == POLLOUT) {
      unsent.remove_prefix(
          std::max<ssize_t>(write(input_, unsent.data(), unsent.size()), 0));
    }
    if (ends[0].revents != 0) {
      std::array<char, 4096> bytes;
      const ssize_t count = read(output_, bytes.data(), bytes.size());
      reply.append(bytes.data(), std::max<ssize_t>(count, 0));
      ended = count == 0;
    }
    if (ended) {
      return absl::AbortedError(absl::StrCat(
          "the program ", AwaitEnd(),
          " before it had answered. It must read lines until its input ends."));
    }
  }
  // A line that comes before the request was read is left over from an earlier
  // one.
  int unread = 0;
  ioctl(input_, FIONREAD, &unread);
  if (unsent.empty() && unread == 0 && reply.find('\n') == reply.size() - 1) {
    reply.pop_back();
    return reply;
  }
  return absl::AbortedError(absl::StrFormat(
      "the program must print one line for each that it has read, but printed "
      "'%s'. Anything else belongs on standard error.",
      Shortened(reply, 200)));
}

std::string LineProcess::AwaitEnd() const {
  siginfo_t end{};
  for (int tries = 0; tries < 200 && end.si_pid == 0; ++tries) {
    if (tries > 0) absl::SleepFor(absl::Milliseconds(5));
    waitid(P_PID, pid_, &end, WEXITED | WNOHANG | WNOWAIT);
  }
  if (end.si_pid == 0) return "closed its input or output";
  return absl::StrCat(
      end.si_code == CLD_EXITED ? "exited with status " : "died of signal ",
      end.si_status);
}

}  // namespace temper::inference
