// What components keep of the earlier tokens of sequences that are being
// generated: keys and values, a convolution's inputs, or a recurrent state.
//
// Keys and values are paged. A sequence takes blocks of kernels::kKeyBlock
// tokens as it grows. It shares them with its forks, until one of them writes
// there.

#ifndef TEMPER_MODELS_DECODE_CACHE_H_
#define TEMPER_MODELS_DECODE_CACHE_H_

#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "absl/types/span.h"
#include "models/attention_backend.h"
#include "models/pass.h"

namespace temper::models {

// The caller numbers the sequences. A number that is not in use is an empty
// one.
class DecodeCache {
 public:
  // The next `count` tokens of a sequence.
  struct Chunk {
    int64_t sequence = 0;
    int64_t count = 0;
    // How many more of its tokens are already known.
    int64_t following = 0;
  };

  // Sets up `pass`, which must have its kernels, to run the tokens of `chunks`
  // forward. The pass is valid until the next call, and must run before any
  // other change to the cache.
  void Advance(absl::Span<const Chunk> chunks, Pass& pass);

  // Starts the empty sequence `to` with the first `length` tokens of `from`.
  // Unless can_truncate(), those must be all that it has.
  void Fork(int64_t from, int64_t length, int64_t to);
  void Remove(int64_t sequence);

  int64_t length(int64_t sequence) const;

  // Whether a pass has run, and no component kept a state.
  bool can_truncate() const { return !pools_.empty() && state_bytes_ == 0; }

  // The memory that the sequences hold, and the most that `chunk` would add.
  // Both are 0 before the first pass.
  int64_t bytes() const;
  int64_t BytesToAdd(const Chunk& chunk) const;

  // The rest is for components.

  // The chunks of the current pass.
  const std::vector<Chunk>& chunks() const { return chunks_; }

  // Stores the keys and values of the pass's tokens in `owner`'s pool, and
  // replaces them by the whole pool, as the pass's attention expects.
  void AppendKeysAndValues(const Pass& pass, const void* owner,
                           kernels::Qkv& qkv);

  // Each chunk's rows of a matrix, after those of the tokens just before it.
  struct History {
    at::Tensor rows;
    // As Pass::positions, with 0 for the rows that were added.
    at::Tensor positions;
    // int32, on the CPU: where the tokens of the pass lie in `rows`.
    at::Tensor indices;
  };

  // Puts `count` earlier rows before each chunk of `x`, and keeps each chunk's
  // last rows for the next pass.
  History WithHistory(const void* owner, const at::Tensor& x, int64_t count);

  // Returns `owner`'s state for each chunk, to be updated in place. It is zero
  // where a sequence starts.
  std::vector<at::Tensor> States(const void* owner, at::IntArrayRef shape,
                                 const at::TensorOptions& options);

 private:
  struct Sequence {
    int64_t length = 0;
    std::vector<int32_t> blocks;
    std::map<const void*, at::Tensor> states;
  };

  struct Pool {
    kernels::Qkv rows;
    // The pass that last wrote to it. Layers that share keys write them once.
    int64_t pass = 0;
  };

  int32_t TakeBlock();
  void Release(int32_t block);
  void Append(const Pass& pass, const at::Tensor& x, at::Tensor& pool);

  std::map<int64_t, Sequence> sequences_;
  std::map<const void*, Pool> pools_;
  // For each block, the sequences that hold it.
  std::vector<int> holders_;
  // The lowest is taken first, so that few pages are ever touched.
  std::set<int32_t> free_blocks_;
  int64_t block_bytes_ = 0;
  // Of one sequence, and who keeps them.
  int64_t state_bytes_ = 0;
  std::set<const void*> state_owners_;

  // For the current pass: its number and chunks, each token's row of the pools,
  // the rows to copy out of shared blocks first, and the spans.
  int64_t pass_ = 0;
  std::vector<Chunk> chunks_;
  at::Tensor rows_;
  std::vector<int32_t> copied_from_, copied_to_;
  DocumentAttention attention_{std::vector<int64_t>()};
};

}  // namespace temper::models

#endif  // TEMPER_MODELS_DECODE_CACHE_H_
