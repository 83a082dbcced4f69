#include "train/step/pieces.h"

#include <algorithm>

#include "kernels/cpu/options.h"

namespace temper::train {

std::vector<data::MicroBatch> CutIntoPieces(const data::MicroBatch& batch,
                                            bool pairs) {
  std::vector<data::MicroBatch> pieces(1);
  for (data::Document document : batch.documents) {
    if (std::ssize(pieces.back().tokens) >= kPieceTokens &&
        (!pairs || pieces.back().documents.size() % 2 == 0)) {
      pieces.emplace_back();
    }
    data::MicroBatch& piece = pieces.back();
    const int64_t begin = std::ssize(piece.tokens);
    piece.tokens.insert(piece.tokens.end(),
                        batch.tokens.begin() + document.begin,
                        batch.tokens.begin() + document.end);
    piece.labels.insert(piece.labels.end(),
                        batch.labels.begin() + document.begin,
                        batch.labels.begin() + document.end);
    document.begin = begin;
    document.end = std::ssize(piece.tokens);
    piece.documents.push_back(document);
  }
  return pieces;
}

bool CutsChangeBf16Sums(const models::Model& model) {
  const auto grouped = [](const models::Parameter* parameter) {
    const std::vector<int64_t>& shape = parameter->spec.shape;
    return parameter->trainable && shape.size() > 1 &&
           std::min(shape[0], shape[1]) > kernels::kThin;
  };
  return std::ranges::any_of(model.head->parameters(), grouped) ||
         std::ranges::any_of(model.stages, [&](const auto& stage) {
           return std::ranges::any_of(stage->parameters(), grouped);
         });
}

}  // namespace temper::train
