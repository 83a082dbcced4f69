#include "regression/child_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <string_view>

namespace temper::regression {
namespace {

constexpr std::string_view kWithheldPrefixes[] = {
    "BUILD_WORK", "HF_HUB_OFFLINE=", "LOCAL_RANK=",   "LOCAL_WORLD_SIZE=",
    "MASTER_",    "NNODES=",         "NODE_RANK=",    "NPROC_PER_NODE=",
    "RANK=",      "SLURM_",          "TORCHELASTIC_", "WORLD_SIZE=",
};

std::vector<std::string> ChildEnvironment() {
  std::vector<std::string> variables = {"HF_HUB_OFFLINE=1"};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    if (std::ranges::none_of(kWithheldPrefixes, [&](std::string_view prefix) {
          return variable.starts_with(prefix);
        })) {
      variables.emplace_back(variable);
    }
  }
  return variables;
}

std::vector<char*> Pointers(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

bool Redirect(int stream, const std::filesystem::path& path) {
  constexpr int kFlags = O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC;
  return dup2(open(path.c_str(), kFlags, 0644), stream) >= 0;
}

}  // namespace

absl::StatusOr<ChildProcess> ChildProcess::Start(ChildOptions options) {
  if (access(options.argv[0].c_str(), X_OK) != 0) {
    return absl::ErrnoToStatus(errno, "cannot run " + options.argv[0]);
  }
  std::vector<std::string> variables = ChildEnvironment();
  const std::vector<char*> argv = Pointers(options.argv);
  const std::vector<char*> envp = Pointers(variables);
  const pid_t pid = fork();
  if (pid < 0) return absl::ErrnoToStatus(errno, "cannot start a process");
  if (pid > 0) return ChildProcess(pid);
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 &&
      Redirect(STDOUT_FILENO, options.output) &&
      Redirect(STDERR_FILENO, options.errors) &&
      chdir(options.working_dir.c_str()) == 0) {
    execve(argv[0], argv.data(), envp.data());
  }
  _exit(127);
}

ChildProcess::~ChildProcess() {
  if (pid_ == 0) return;
  Signal(SIGKILL);
  Wait();
}

bool ChildProcess::HasEnded() const {
  siginfo_t info{};
  return pid_ == 0 ||
         waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) != 0 ||
         info.si_pid != 0;
}

void ChildProcess::Signal(int number) const {
  if (pid_ != 0) kill(pid_, number);
}

int ChildProcess::Wait() {
  int status = 0;
  while (waitpid(pid_, &status, 0) < 0) {
    if (errno != EINTR) return 1;
  }
  pid_ = 0;
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

}  // namespace temper::regression
