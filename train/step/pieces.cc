#include "train/step/pieces.h"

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

}  // namespace temper::train
