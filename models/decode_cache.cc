#include "models/decode_cache.h"

#include <algorithm>
#include <utility>

#include "ATen/ops/cat.h"
#include "ATen/ops/zeros.h"
#include "absl/log/check.h"

namespace temper::models {
namespace {

using kernels::kKeyBlock;

int64_t BlocksFor(int64_t tokens) {
  return (tokens + kKeyBlock - 1) / kKeyBlock;
}

int32_t RowOf(int32_t block, int64_t position) {
  return static_cast<int32_t>(block * kKeyBlock + position % kKeyBlock);
}

}  // namespace

void DecodeCache::Advance(absl::Span<const Chunk> chunks, Pass& pass) {
  std::vector<int32_t> positions;
  std::vector<int32_t> rows;
  std::vector<int32_t> table;
  std::vector<kernels::AttentionSpan> spans;
  pass.document_lengths.clear();
  copied_from_.clear();
  copied_to_.clear();
  for (const auto [id, count, following] : chunks) {
    auto& [length, blocks, states] = sequences_[id];
    if (length % kKeyBlock > 0 && holders_[blocks.back()] > 1) {
      const int32_t shared = std::exchange(blocks.back(), TakeBlock());
      Release(shared);
      for (int64_t i = 0; i < length % kKeyBlock; ++i) {
        copied_from_.push_back(RowOf(shared, i));
        copied_to_.push_back(RowOf(blocks.back(), i));
      }
    }
    spans.push_back({std::ssize(rows), count, std::ssize(table) * kKeyBlock,
                     length + count});
    for (int64_t i = 0; i < count; ++i, ++length) {
      if (length % kKeyBlock == 0) blocks.push_back(TakeBlock());
      positions.push_back(static_cast<int32_t>(length));
      rows.push_back(RowOf(blocks.back(), length));
    }
    table.insert(table.end(), blocks.begin(), blocks.end());
    pass.document_lengths.resize(rows.size(),
                                 static_cast<int32_t>(length + following));
  }
  ++pass_;
  chunks_.assign(chunks.begin(), chunks.end());
  rows_ = ToTensor(rows);
  attention_ = DocumentAttention(std::move(spans), std::move(table));
  pass.positions = ToTensor(positions);
  pass.attention = &attention_;
  pass.cache = this;
}

void DecodeCache::Fork(int64_t from, int64_t length, int64_t to) {
  const Sequence& source = sequences_.at(from);
  CHECK(length == source.length || (length < source.length && can_truncate()));
  Sequence fork = source;
  fork.length = length;
  fork.blocks.resize(BlocksFor(length));
  for (const int32_t block : fork.blocks) ++holders_[block];
  for (auto& [owner, state] : fork.states) state = state.clone();
  CHECK(sequences_.emplace(to, std::move(fork)).second);
}

void DecodeCache::Remove(int64_t sequence) {
  if (const auto node = sequences_.extract(sequence)) {
    for (const int32_t block : node.mapped().blocks) Release(block);
  }
}

int64_t DecodeCache::length(int64_t sequence) const {
  const auto found = sequences_.find(sequence);
  return found == sequences_.end() ? 0 : found->second.length;
}

int64_t DecodeCache::bytes() const {
  return (std::ssize(holders_) - std::ssize(free_blocks_)) * block_bytes_ +
         std::ssize(sequences_) * state_bytes_;
}

int64_t DecodeCache::BytesToAdd(const Chunk& chunk) const {
  const int64_t before = length(chunk.sequence);
  const bool copies = before % kKeyBlock > 0 &&
                      holders_[sequences_.at(chunk.sequence).blocks.back()] > 1;
  const int64_t blocks = BlocksFor(before + chunk.count) - BlocksFor(before);
  return (blocks + (copies ? 1 : 0)) * block_bytes_ +
         (before == 0 ? state_bytes_ : 0);
}

int32_t DecodeCache::TakeBlock() {
  if (free_blocks_.empty()) {
    holders_.push_back(1);
    return static_cast<int32_t>(holders_.size() - 1);
  }
  const int32_t block = free_blocks_.extract(free_blocks_.begin()).value();
  holders_[block] = 1;
  return block;
}

void DecodeCache::Release(int32_t block) {
  if (--holders_[block] == 0) free_blocks_.insert(block);
}

void DecodeCache::AppendKeysAndValues(const Pass& pass, const void* owner,
                                      kernels::Qkv& qkv) {
  Pool& pool = pools_[owner];
  if (std::exchange(pool.pass, pass_) != pass_) {
    Append(pass, qkv.key, pool.rows.key);
    Append(pass, qkv.value, pool.rows.value);
  }
  qkv.key = pool.rows.key;
  qkv.value = pool.rows.value;
}

void DecodeCache::Append(const Pass& pass, const at::Tensor& x,
                         at::Tensor& pool) {
  const int64_t blocks = std::ssize(holders_);
  if (!pool.defined()) {
    block_bytes_ += kKeyBlock * x.size(1) * x.element_size();
    pool = x.new_empty({blocks * kKeyBlock, x.size(1)});
  } else if (pool.size(0) < blocks * kKeyBlock) {
    // Room for half as many again keeps the copying linear in the length.
    const at::Tensor old = std::exchange(
        pool, x.new_empty({(blocks + blocks / 2) * kKeyBlock, x.size(1)}));
    pool.narrow(0, 0, old.size(0)).copy_(old);
  }
  kernels::Kernels& k = *pass.kernels;
  if (!copied_to_.empty()) {
    k.Scatter(k.Gather(pool, ToTensor(copied_from_)), ToTensor(copied_to_),
              pool);
  }
  k.Scatter(x, rows_, pool);
}

DecodeCache::History DecodeCache::WithHistory(const void* owner,
                                              const at::Tensor& x,
                                              int64_t count) {
  const std::vector<at::Tensor> kept =
      States(owner, {count, x.size(1)}, x.options());
  std::vector<at::Tensor> parts;
  std::vector<int32_t> positions;
  std::vector<int32_t> indices;
  for (const Chunk& chunk : chunks_) {
    parts.push_back(kept[parts.size() / 2]);
    parts.push_back(x.narrow(0, std::ssize(indices), chunk.count));
    positions.resize(positions.size() + count);
    const int64_t end = length(chunk.sequence);
    for (int64_t position = end - chunk.count; position < end; ++position) {
      indices.push_back(static_cast<int32_t>(positions.size()));
      positions.push_back(static_cast<int32_t>(position));
    }
  }
  const at::Tensor rows = at::cat(parts);
  int64_t end = 0;
  for (size_t i = 0; i < chunks_.size(); ++i) {
    end += count + chunks_[i].count;
    kept[i].copy_(rows.slice(0, end - count, end));
  }
  return {rows, ToTensor(positions), ToTensor(indices)};
}

std::vector<at::Tensor> DecodeCache::States(const void* owner,
                                            at::IntArrayRef shape,
                                            const at::TensorOptions& options) {
  std::vector<at::Tensor> states;
  for (const Chunk& chunk : chunks_) {
    at::Tensor& state = sequences_.at(chunk.sequence).states[owner];
    if (!state.defined()) state = at::zeros(shape, options);
    if (state_owners_.insert(owner).second) {
      state_bytes_ += static_cast<int64_t>(state.nbytes());
    }
    states.push_back(state);
  }
  return states;
}

}  // namespace temper::models
