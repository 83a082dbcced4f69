#include "models/document_pass.h"

#include "models/attention_backend.h"

namespace temper::models {

Stages NextTokenStages(const Model& model) {
  Stages stages = model.stages;
  while (stages.back()->output() != model.outputs.front())
    stages.remove_suffix(1);
  return stages;
}

at::Tensor HiddenStates(const Model& model, Pass pass,
                        absl::Span<const int32_t> tokens,
                        const std::vector<int64_t>& lengths) {
  std::vector<int32_t> positions;
  for (const int64_t length : lengths) {
    for (int32_t i = 0; i < length; ++i) positions.push_back(i);
    pass.document_lengths.resize(positions.size(),
                                 static_cast<int32_t>(length));
  }
  DocumentAttention attention(lengths);
  pass.attention = &attention;
  pass.positions = ToTensor(positions);
  return Infer(NextTokenStages(model), pass,
               {{TokensName(), ToTensor(tokens)}});
}

}  // namespace temper::models
