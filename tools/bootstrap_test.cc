// tools/bazel and third_party/install_env.sh on a machine with nothing: a local
// server stands in for micromamba's release, and a script for micromamba.

#include <atomic>
#include <cstdlib>
#include <future>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/hash.h"
#include "base/testing.h"
#include "io/file.h"
#include "io/loopback_server.h"

namespace temper {
namespace {

namespace fs = std::filesystem;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

// Notes each call. Like the real one, it hides its errors under --quiet.
constexpr std::string_view kMicromamba = R"sh(#!/bin/sh
echo "$*" >>"$HOME/calls"
case "$*" in *--quiet*) exec >/dev/null 2>&1 ;; esac
while [ "$1" != --prefix ]; do shift; done
[ -e "$2" ] && exit 1
mkdir -p "$2/bin"
case $FAULT in
  unsolvable) echo "nothing provides libfoo"; exit 1 ;;
  killed) kill -KILL $PPID; exit 1 ;;
  slow) sleep 0.3 ;;
esac
echo "chatter"
printf '#!/bin/sh\nprintf "[%%s]" "$@"\n' >"$2/bin/bazel-real"
chmod +x "$2/bin/bazel-real"
)sh";

bool Shell(const std::string& line) {
  return std::system(line.c_str()) == 0;  // NOLINT(bugprone-command-processor)
}

struct Outcome {
  bool ok = false;
  std::string out;
  std::string err;
};

class BootstrapTest : public ::testing::Test {
 protected:
  void SetUp() override {
    // All that the scripts may count on, and no conda of this machine's.
    const std::string link = absl::StrCat(
        "cd ", bin_.string(),
        " && for name in bash chmod curl cut dirname flock grep mkdir mv "
        "readlink rm sed sha256sum sleep tail touch uname wget; do "
        "program=$(command -v $name) && ln -s $program; done; true");
    ASSERT_TRUE(Shell(link));
    if (!fs::exists(bin_ / "curl") && !fs::exists(bin_ / "wget")) {
      GTEST_SKIP() << "needs curl or wget";
    }
  }

  // `command` may start with variables.
  Outcome Run(std::string_view command) const {
    const fs::path folder = ScratchDir();
    const std::string line = absl::StrFormat(
        "env -i PATH=%s HOME=%s TEMPER_MICROMAMBA_RELEASES=%s %s >%s 2>%s",
        bin_.string(), home_.string(), server_.url(), command,
        (folder / "out").string(), (folder / "err").string());
    return {Shell(line), Must(io::ReadFile(folder / "out")),
            Must(io::ReadFile(folder / "err"))};
  }

  Outcome Install(std::string_view variables = "") const {
    return Run(absl::StrCat(variables, " third_party/install_env.sh compiler"));
  }

  size_t Installations() const {
    const std::vector<std::string> calls = absl::StrSplit(
        io::ReadFile(home_ / "calls").value_or(""), '\n', absl::SkipEmpty());
    return calls.size();
  }

  io::LoopbackServer::Response Serve(std::string_view path) {
    if (path.ends_with(".sha256")) return {.body = Sha256(kMicromamba) + "\n"};
    ++downloads_;
    return {.body = absl::StrCat(kMicromamba, damaged_ ? "#" : ""),
            .cut_after = dropped_ ? 20 : std::string::npos};
  }

  const fs::path home_ = ScratchDir();
  const fs::path bin_ = ScratchDir();
  std::atomic<bool> damaged_ = false;
  std::atomic<bool> dropped_ = false;
  std::atomic<int> downloads_ = 0;
  io::LoopbackServer server_{
      [this](const auto& request) { return Serve(request.path); }};
};

TEST_F(BootstrapTest, InstallsOnceAndHandsBazelItsArgumentsWhole) {
  for (int run = 0; run < 2; ++run) {
    const Outcome outcome = Run("tools/bazel run 'two words' ''");
    ASSERT_TRUE(outcome.ok) << outcome.err;
    EXPECT_THAT(outcome.out, StartsWith("[--output_user_root=" +
                                        (home_ / ".cache/temper").string()));
    EXPECT_THAT(outcome.out, EndsWith("[run][two words][]"));
    EXPECT_EQ(outcome.err.empty(), run == 1) << outcome.err;
  }
  EXPECT_EQ(downloads_, 1);
  EXPECT_EQ(Installations(), 2);  // Bazel and the compiler.
}

TEST_F(BootstrapTest, NeverRunsADownloadWithTheWrongChecksum) {
  damaged_ = true;
  const Outcome outcome = Install();
  EXPECT_FALSE(outcome.ok);
  EXPECT_THAT(outcome.err, HasSubstr("publish " + Sha256(kMicromamba)));
  EXPECT_EQ(Installations(), 0);
  damaged_ = false;
  EXPECT_TRUE(Install().ok);
}

TEST_F(BootstrapTest, RecoversFromADroppedDownloadAndAKilledInstallation) {
  dropped_ = true;
  EXPECT_THAT(Install().err, HasSubstr("cannot download"));
  dropped_ = false;
  EXPECT_FALSE(Install("FAULT=killed").ok);
  EXPECT_TRUE(Install().ok);
  EXPECT_EQ(Installations(), 2);
}

TEST_F(BootstrapTest, StartedTwiceItInstallsOnce) {
  auto other =
      std::async(std::launch::async, [this] { return Install("FAULT=slow"); });
  const Outcome first = Install("FAULT=slow");
  const Outcome second = other.get();
  EXPECT_TRUE(first.ok && second.ok) << first.err << second.err;
  EXPECT_EQ(first.out, second.out);
  EXPECT_EQ(Installations(), 1);
}

TEST_F(BootstrapTest, ShowsTheInstallersOutputOnlyWhenItFails) {
  const Outcome failed = Run("FAULT=unsolvable tools/bazel version");
  EXPECT_FALSE(failed.ok);
  EXPECT_THAT(failed.err, HasSubstr("nothing provides libfoo"));
  EXPECT_THAT(Install().err, Not(HasSubstr("chatter")));
}

TEST_F(BootstrapTest, PrefersTheUsersOwnConda) {
  fs::permissions(WriteTestFile(bin_ / "conda", kMicromamba),
                  fs::perms::owner_all);
  EXPECT_TRUE(Install().ok);
  EXPECT_EQ(downloads_, 0);
  EXPECT_THAT(Must(io::ReadFile(home_ / "calls")),
              HasSubstr("--override-channels --channel conda-forge gxx"));
}

TEST_F(BootstrapTest, RefusesACacheFolderThatCannotWork) {
  for (const char* cache : {"relative", "'/with space'"}) {
    EXPECT_THAT(Install(absl::StrCat("TEMPER_CACHE=", cache)).err,
                HasSubstr("Set TEMPER_CACHE"));
  }
}

}  // namespace
}  // namespace temper
