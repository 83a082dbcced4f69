// How a job's ranks are arranged.
//
// Two row-major grids cover the same ranks, independently. Data uses
// (dp_size, cp_size): the ranks of a row share each micro-batch. Weights use
// (mp_replicate_size, mp_shard_size): the ranks of a row hold one copy.

#ifndef TEMPER_DISTRIBUTED_MESH_H_
#define TEMPER_DISTRIBUTED_MESH_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/status.h"
#include "registry/fields.h"

namespace temper::distributed {

// Top-level keys.
struct MeshConfig {
  std::optional<int> dp_size;
  int cp_size = 1;
  std::string cp_mode = "ulysses";
  int mp_replicate_size = 1;
  std::optional<int> mp_shard_size;
  // In seconds.
  int dist_timeout = 18000;

  void Declare(registry::Fields& f);
};

enum class Axis : uint8_t { kData, kContext, kReplicate, kShard };

class Mesh {
 public:
  // One rank.
  Mesh() = default;

  // Derives the sizes that `config` omits. Refuses sizes that do not multiply
  // to `world_size`, with the arithmetic shown.
  static absl::StatusOr<Mesh> Resolve(const MeshConfig& config, int world_size);

  int world_size() const { return world_size_; }
  int Size(Axis axis) const;

  // Returns the coordinate of `rank` along `axis`.
  int Index(Axis axis, int rank) const;

  // Returns the ranks of the line along `axis` through `rank`, by coordinate.
  std::vector<int> Members(Axis axis, int rank) const;

 private:
  int Stride(Axis axis) const;

  int world_size_ = 1;
  int cp_size_ = 1;
  int shard_size_ = 1;
};

}  // namespace temper::distributed

#endif  // TEMPER_DISTRIBUTED_MESH_H_
