#include "distributed/resources.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/strings/str_split.h"

namespace temper::distributed {
namespace {

namespace fs = std::filesystem;

int AffinityCores() {
  cpu_set_t mask;
  // The call fails on a machine with more CPUs than the mask holds.
  return sched_getaffinity(0, sizeof(mask), &mask) == 0
             ? CPU_COUNT(&mask)
             : static_cast<int>(std::thread::hardware_concurrency());
}

int64_t MachineMemory(const fs::path& root) {
  std::ifstream file(root / "proc/meminfo");
  std::string name;
  int64_t kibibytes = 0;
  file >> name >> kibibytes;
  return name == "MemTotal:" ? kibibytes * 1024
                             : std::numeric_limits<int64_t>::max();
}

// A missing file, "max" and -1 all mean no limit.
void ApplyLimits(const fs::path& group, Resources& resources) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota > 0 && period > 0) {
    // Rounded down: one throttled thread holds up all the others.
    resources.cores =
        static_cast<int>(std::min<int64_t>(resources.cores, quota / period));
  }
  for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
    int64_t bytes = 0;
    std::ifstream(group / name) >> bytes;
    if (bytes > 0) {
      resources.memory_bytes = std::min(resources.memory_bytes, bytes);
    }
  }
}

}  // namespace

Resources AvailableResources(const fs::path& root) {
  Resources resources = {.cores = AffinityCores(),
                         .memory_bytes = MachineMemory(root)};
  std::ifstream groups(root / "proc/self/cgroup");
  // A line is ID:CONTROLLERS:PATH, with no controllers in version 2.
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string_view> fields =
        absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    fs::path group = root / "sys/fs/cgroup" / fields[1];
    ApplyLimits(group, resources);
    for (const fs::path& child : fs::path(fields[2]).relative_path()) {
      group /= child;
      ApplyLimits(group, resources);
    }
  }
  resources.cores = std::max(resources.cores, 1);
  return resources;
}

int DefaultThreads(const Placement& placement, int cores) {
  return std::max(1, placement.own_cores > 0
                         ? std::min(placement.own_cores, cores)
                         : cores / placement.local_world_size);
}

}  // namespace temper::distributed
