#include <set>
#include <string>
#include <vector>

#include "base/random.h"
#include "base/testing.h"
#include "distributed/mesh.h"
#include "distributed/placement.h"
#include "distributed/resources.h"

namespace temper::distributed {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;

TEST(MeshTest, GridsAreRowMajorAndIndependent) {
  const Mesh mesh =
      Must(Mesh::Resolve({.cp_size = 2, .mp_replicate_size = 2}, 6));
  EXPECT_THAT(mesh.Members(Axis::kData, 3), ElementsAre(1, 3, 5));
  EXPECT_THAT(mesh.Members(Axis::kContext, 3), ElementsAre(2, 3));
  EXPECT_THAT(mesh.Members(Axis::kReplicate, 4), ElementsAre(1, 4));
  EXPECT_THAT(mesh.Members(Axis::kShard, 4), ElementsAre(3, 4, 5));
}

TEST(MeshTest, LinesPartitionTheWorld) {
  Random random(RandomKey(1));
  const auto draw = [&] { return 1 + static_cast<int>(random.Below(4)); };
  for (int trial = 0; trial < 30; ++trial) {
    const MeshConfig config = {.cp_size = draw(), .mp_replicate_size = draw()};
    const int world = config.cp_size * config.mp_replicate_size * draw();
    const Mesh mesh = Must(Mesh::Resolve(config, world));
    for (const Axis axis :
         {Axis::kData, Axis::kContext, Axis::kReplicate, Axis::kShard}) {
      std::set<std::vector<int>> lines;
      for (int rank = 0; rank < world; ++rank) {
        const std::vector<int> line = mesh.Members(axis, rank);
        ASSERT_EQ(line.at(mesh.Index(axis, rank)), rank);
        lines.insert(line);
      }
      ASSERT_EQ(std::ssize(lines) * mesh.Size(axis), world);
    }
  }
}

TEST(MeshTest, RefusesWithTheArithmetic) {
  EXPECT_TRUE(Refused(Mesh::Resolve({.dp_size = 3, .cp_size = 2}, 4),
                      {"cp_size x dp_size", "2 x 3 = 6", "has 4"}));
  EXPECT_TRUE(Refused(Mesh::Resolve({.cp_size = 3}, 4), {"4 / 3 leaves 1"}));
  EXPECT_TRUE(Refused(Mesh::Resolve({.mp_shard_size = 2}, 4),
                      {"mp_replicate_size x mp_shard_size", "1 x 2 = 2"}));
  EXPECT_TRUE(Refused(Mesh::Resolve({.dp_size = 65536, .cp_size = 65536}, 1),
                      {"4294967296"}));
}

Environment With(Environment changes, Environment base) {
  changes.merge(base);
  return changes;
}

Environment Torchrun(Environment changes = {}) {
  return With(std::move(changes), {{"RANK", "5"},
                                   {"WORLD_SIZE", "8"},
                                   {"LOCAL_RANK", "1"},
                                   {"LOCAL_WORLD_SIZE", "4"},
                                   {"MASTER_ADDR", "a"},
                                   {"MASTER_PORT", "7"}});
}

Environment Nodes(Environment changes = {}) {
  return With(std::move(changes), {{"NNODES", "2"},
                                   {"NODE_RANK", "1"},
                                   {"MASTER_ADDR", "a"},
                                   {"MASTER_PORT", "7"}});
}

// The last of five tasks on two nodes.
Environment Srun(Environment changes = {}) {
  return With(std::move(changes), {{"SLURM_JOB_ID", "100"},
                                   {"SLURM_STEP_ID", "2"},
                                   {"SLURM_PROCID", "4"},
                                   {"SLURM_LOCALID", "1"},
                                   {"SLURM_NODEID", "1"},
                                   {"SLURM_STEP_NUM_TASKS", "5"},
                                   {"SLURM_STEP_NUM_NODES", "2"},
                                   {"SLURM_STEP_TASKS_PER_NODE", "3,2"},
                                   {"SLURM_STEP_NODELIST", "n[03-04]"},
                                   {"SLURM_CPUS_PER_TASK", "6"}});
}

std::string Describe(const Launch& launch) {
  const Placement& p = launch.placement;
  return absl::StrFormat(
      "%s%d/%d local %d/%d %s:%d%s%s", launch.starts_ranks ? "starts " : "",
      p.rank, p.world_size, p.local_rank, p.local_world_size, p.master_addr,
      p.master_port, p.loopback ? " loopback" : "",
      p.agent_store ? " agent" : "");
}

TEST(PlacementTest, FollowsHowItWasStarted) {
  struct Case {
    const char* why;
    std::optional<int> nproc;
    int gpus;
    Environment environment;
    const char* want;
  };
  const char* const alone = "0/1 local 0/1 127.0.0.1:0 loopback";
  const char* const three = "starts 0/3 local 0/3 127.0.0.1:0 loopback";
  const std::vector<Case> cases = {
      {"nothing set", {}, 0, {}, alone},
      {"a rank a GPU", {}, 3, {}, three},
      {"the variable beats the GPUs", {}, 8, {{"NPROC_PER_NODE", "3"}}, three},
      {"the key beats the variable", 3, 0, {{"NPROC_PER_NODE", "x"}}, three},
      {"empty is unset", {}, 0, {{"RANK", ""}, {"WORLD_SIZE", "2"}}, alone},
      {"one node ignores the address", 3, 0, {{"MASTER_ADDR", "a"}}, three},
      {"torchrun rules", 2, 0, With(Torchrun(), Srun()), "5/8 local 1/4 a:7"},
      {"torchrun on one machine keeps its store",
       {},
       0,
       Torchrun({{"LOCAL_WORLD_SIZE", "8"},
                 {"TORCHELASTIC_USE_AGENT_STORE", "True"}}),
       "5/8 local 1/8 a:7 loopback agent"},
      {"ranks started by hand",
       {},
       0,
       Torchrun({{"LOCAL_RANK", ""},
                 {"LOCAL_WORLD_SIZE", ""},
                 {"MASTER_ADDR", "localhost"}}),
       "5/8 local 5/8 127.0.0.1:7 loopback"},
      {"a script that copies Slurm's numbers",
       {},
       0,
       Srun({{"RANK", "4"},
             {"WORLD_SIZE", "5"},
             {"MASTER_ADDR", "a"},
             {"MASTER_PORT", "7"}}),
       "4/5 local 1/2 a:7"},
      {"second node", 4, 0, Nodes(), "starts 4/8 local 0/4 a:7"},
      {"a node of one rank is that rank", 1, 0, Nodes(), "1/2 local 0/1 a:7"},
      {"NODE_RANK beats srun", 1, 0, With(Nodes(), Srun()),
       "1/2 local 0/1 a:7"},
      {"srun, a task a rank", {}, 8, Srun(), "4/5 local 1/2 n03:23102"},
      {"srun, repeated counts",
       {},
       0,
       Srun({{"SLURM_STEP_TASKS_PER_NODE", "2(x2),1"}}),
       "4/5 local 1/2 n03:23102"},
      {"srun, a task a node",
       {},
       4,
       Srun({{"SLURM_STEP_NUM_TASKS", "2"}}),
       "starts 4/8 local 0/4 n03:23102"},
      {"srun, the user's master",
       {},
       0,
       Srun({{"MASTER_ADDR", "a"}, {"MASTER_PORT", "7"}}),
       "4/5 local 1/2 a:7"},
      {"a batch script is no step", 3, 0, Srun({{"SLURM_STEP_ID", ""}}), three},
      {"nor is salloc's shell", 3, 0, Srun({{"SLURM_STEP_ID", "4294967290"}}),
       three},
  };
  for (const Case& c : cases) {
    SCOPED_TRACE(c.why);
    const Launch launch = Must(PlanLaunch(c.nproc, c.gpus, c.environment));
    EXPECT_EQ(Describe(launch), c.want);
    if (launch.placement.master_port == 0) continue;
    EXPECT_EQ(
        Describe(Must(PlanLaunch(9, 0, RankEnvironment(launch.placement)))),
        Describe({.placement = launch.placement}));
  }
}

TEST(PlacementTest, RefusesAVariableByName) {
  const std::vector<std::pair<Environment, const char*>> cases = {
      {Torchrun({{"RANK", "8"}}), "RANK is '8'"},
      {Torchrun({{"WORLD_SIZE", "two"}}), "WORLD_SIZE is 'two'"},
      {Torchrun({{"LOCAL_WORLD_SIZE", "1"}}), "LOCAL_WORLD_SIZE is '1'"},
      {Torchrun({{"MASTER_PORT", "65536"}}), "MASTER_PORT is '65536'"},
      {Nodes({{"MASTER_ADDR", ""}}), "MASTER_ADDR is not set"},
      {Nodes({{"MASTER_PORT", ""}}), "MASTER_PORT is not set"},
      {Nodes({{"NODE_RANK", "2"}}), "NODE_RANK is '2'"},
      {{{"NPROC_PER_NODE", "0"}}, "NPROC_PER_NODE is '0'"},
      {Srun({{"SLURM_STEP_TASKS_PER_NODE", "3"}}), "TASKS_PER_NODE is '3'"},
      {Srun({{"SLURM_STEP_NODELIST", "n["}}), "SLURM_STEP_NODELIST: 'n['"},
  };
  for (const auto& [environment, want] : cases) {
    EXPECT_TRUE(Refused(PlanLaunch({}, 0, environment), {want}));
  }
  EXPECT_TRUE(Refused(PlanLaunch(1025, 0, {}), {"nproc_per_node is 1025"}));
}

TEST(PlacementTest, FindsTheFirstHost) {
  EXPECT_EQ(Must(FirstHost("a[03-05,9],b1")), "a03");
  EXPECT_EQ(Must(FirstHost("gpu-1,gpu-[2-3]")), "gpu-1");
  EXPECT_EQ(Must(FirstHost("r[2,4]n[7-8].hpc")), "r2n7.hpc");
  for (const char* bad : {"", ",a", "a[]", "a[1", "a]", "a[x]", "a b"}) {
    EXPECT_TRUE(Refused(FirstHost(bad), {"MASTER_ADDR"})) << bad;
  }
}

TEST(PlacementTest, AFirstHostIsAlwaysAPlainName) {
  constexpr std::string_view kAlphabet = "a01[],-";
  Random random(RandomKey(2));
  for (int trial = 0; trial < 3000; ++trial) {
    std::string list(random.Below(9), ' ');
    for (char& c : list) c = kAlphabet[random.Below(kAlphabet.size())];
    const std::string host = FirstHost(list).value_or("refused");
    ASSERT_FALSE(host.empty()) << list;
    ASSERT_EQ(host.find_first_of("[],"), std::string::npos) << list;
  }
}

Resources ResourcesWith(const Environment& files) {
  const std::filesystem::path root = ScratchDir();
  WriteTestFile(root / "proc/meminfo", "MemTotal:  8 kB\nMemFree: 1 kB\n");
  for (const auto& [path, text] : files) WriteTestFile(root / path, text);
  return AvailableResources(root);
}

TEST(ResourcesTest, TakesTheTightestLimit) {
  const Resources machine = ResourcesWith({});
  EXPECT_EQ(machine.memory_bytes, 8192);
  EXPECT_THAT(ResourcesWith({{"proc/self/cgroup", "0::/job/task\n"},
                             {"sys/fs/cgroup/job/memory.max", "4096\n"},
                             {"sys/fs/cgroup/job/cpu.max", "150000 100000\n"},
                             {"sys/fs/cgroup/job/task/memory.max", "max\n"},
                             {"sys/fs/cgroup/job/task/cpu.max", "max 100000"}}),
              FieldsAre(1, 4096));
  EXPECT_THAT(
      ResourcesWith({{"proc/self/cgroup", "4:memory:/x\n3:cpu,cpuacct:/x\n"},
                     {"sys/fs/cgroup/memory/memory.limit_in_bytes", "100\n"},
                     {"sys/fs/cgroup/cpu,cpuacct/x/cpu.cfs_quota_us", "5\n"},
                     {"sys/fs/cgroup/cpu,cpuacct/x/cpu.cfs_period_us", "9\n"}}),
      FieldsAre(1, 100));
  EXPECT_THAT(ResourcesWith({{"proc/self/cgroup", "1:cpu:/\n"},
                             {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n"},
                             {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "9\n"}}),
              FieldsAre(machine.cores, 8192));
}

TEST(ResourcesTest, RanksShareCoresUnlessTheSchedulerHasDividedThem) {
  EXPECT_EQ(DefaultThreads({.local_world_size = 3}, 8), 2);
  EXPECT_EQ(DefaultThreads({.local_world_size = 3}, 2), 1);
  EXPECT_EQ(DefaultThreads(Must(PlanLaunch({}, 0, Srun())).placement, 6), 6);
}

}  // namespace
}  // namespace temper::distributed
