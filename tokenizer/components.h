// What the normalisers, pre-tokenisers, post-processors and decoders of
// tokenizer.json have in common.

#ifndef TEMPER_TOKENIZER_COMPONENTS_H_
#define TEMPER_TOKENIZER_COMPONENTS_H_

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "base/status.h"
#include "io/json.h"

namespace temper::tokenizer {

using ComponentVisitor = absl::FunctionRef<absl::Status(std::string_view type,
                                                        const io::Json& spec)>;

// Visits the component at `key` of `root`, if any. A "Sequence" stands for the
// members that it lists under `members_key`. Errors are prefixed with `key`.
// Refuses a chain that is too long, or that could make a text far longer.
absl::Status ForEachComponent(const io::Json& root, std::string_view key,
                              std::string_view members_key,
                              ComponentVisitor visit);

// The refusal of a type of component that is not among `supported`.
absl::Status UnsupportedType(std::string_view type, std::string_view supported);

// The settings of "Replace", which is both a normaliser and a decoder.
struct Replacement {
  std::string from;  // Not empty.
  std::string to;
};
absl::StatusOr<Replacement> ParseReplacement(const io::Json& spec);

// The settings of "Metaspace", which is both a pre-tokeniser and a decoder.
struct Metaspace {
  std::string marker;  // Stands for a space. Not empty.
  bool prefix = true;
  bool prefix_only_first = false;
  bool split = true;
};
absl::StatusOr<Metaspace> ParseMetaspace(const io::Json& spec);

}  // namespace temper::tokenizer

#endif  // TEMPER_TOKENIZER_COMPONENTS_H_
