#include "train/step/pieces.h"

#include <algorithm>

#include "kernels/cpu/options.h"

namespace temper::train {

std::vector<data::MicroBatch> CutIntoPieces(const data::MicroBatch& batch,
                                            bool pairs) {
  std::vector<data::MicroBatch> pieces(1);
  const size_t sides = pairs ? 2 : 1;
  for (size_t i = 0; i < batch.documents.size(); ++i) {
    data::Document document = batch.documents[i];
    if (i > 0 && i % sides == 0) {
      const int64_t row =
          batch.documents.at(i + sides - 1).end - document.begin;
      if (std::ssize(pieces.back().tokens) + row > kPieceTokens) {
        pieces.emplace_back();
      }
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
