// Arranges eight ranks as two replicas of four shards.

#include <iostream>

#include "distributed/mesh.h"

int main() {
  using temper::distributed::Axis;
  using temper::distributed::Mesh;
  const Mesh mesh = Mesh::Resolve({.mp_replicate_size = 2}, 8).value();
  std::cout << "rank 5's replica is ranks";
  for (const int rank : mesh.Members(Axis::kShard, 5)) std::cout << ' ' << rank;
  std::cout << '\n';
}
