#include "data/print_batches.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace temper::data {
namespace {

// Undoes the shift. A document's last label is never a target, so nothing
// crosses into the next.
int32_t AlignedLabel(const MicroBatch& batch, int64_t position) {
  return position == 0 ? kNoTarget : batch.labels[position - 1];
}

// Returns "chosen" or "rejected" after `lead`, or "" outside a pair.
std::string Side(const Dataset& dataset, const Document& document,
                 std::string_view lead) {
  if (!dataset.pairs()) return "";
  return absl::StrCat(lead, document.index % 2 == 0 ? "chosen" : "rejected");
}

std::string DocumentAsJson(const Dataset& dataset, const MicroBatch& batch,
                           const Document& document) {
  std::vector<int32_t> ids;
  std::vector<int32_t> labels;
  for (int64_t i = document.begin; i < document.end; ++i) {
    ids.push_back(batch.tokens[i]);
    labels.push_back(AlignedLabel(batch, i));
  }
  const Origin& origin =
      dataset.origin(document.index / dataset.documents_per_row());
  return absl::StrFormat(R"({"id":"%d%s%s","input_ids":[%s],"labels":[%s]})",
                         origin.number,
                         origin.turn > 0 ? absl::StrCat("#", origin.turn) : "",
                         Side(dataset, document, ":"), absl::StrJoin(ids, ","),
                         absl::StrJoin(labels, ","));
}

std::string BatchAsJson(const Dataset& dataset, const MicroBatch& batch,
                        int64_t step, int rank) {
  std::vector<std::string> rows;
  rows.reserve(batch.documents.size());
  for (const Document& document : batch.documents) {
    rows.push_back(DocumentAsJson(dataset, batch, document));
  }
  return BatchLine(step, rank, absl::StrJoin(rows, ","));
}

std::string DocumentAsText(const tokenizer::Tokenizer& tokenizer,
                           const MicroBatch& batch, const Document& document) {
  // One stream, because a token's text can depend on what precedes it.
  tokenizer::StreamDecoder decoder(tokenizer, tokenizer::SpecialTokens::kKeep);
  std::string text;
  bool in_targets = false;
  for (int64_t i = document.begin; i < document.end; ++i) {
    const bool target = AlignedLabel(batch, i) != kNoTarget;
    if (target != in_targets) text += target ? "⟦" : "⟧";
    in_targets = target;
    text += decoder.Add(batch.tokens[i]);
  }
  absl::StrAppend(&text, decoder.Finish(), in_targets ? "⟧" : "");
  return text;
}

std::string BatchAsText(const Dataset& dataset,
                        const tokenizer::Tokenizer& tokenizer,
                        const MicroBatch& batch, int64_t step, int rank) {
  std::string text;
  for (const Document& document : batch.documents) {
    const int64_t tokens = document.end - document.begin;
    const int64_t targets =
        tokens - std::count(batch.labels.begin() + document.begin,
                            batch.labels.begin() + document.end, kNoTarget);
    absl::StrAppendFormat(
        &text, "--- step %d, rank %d, %s%s: %d tokens, %d targets\n%s", step,
        rank, document.id, Side(dataset, document, ", "), tokens, targets,
        DocumentAsText(tokenizer, batch, document));
    if (text.back() != '\n') text += '\n';
  }
  return ShowControls(text);
}

}  // namespace

absl::Status PrintOptions::Validate() const {
  const int wanted = rank.value_or(0);
  if (wanted >= 0 && wanted < world_size) return absl::OkStatus();
  return Refuse(
      "rank is %d and world_size is %d, but ranks run from 0 to "
      "world_size - 1.",
      wanted, world_size);
}

std::string BatchLine(int64_t step, int rank, std::string_view rows) {
  return absl::StrFormat("{\"step\":%d,\"rank\":%d,\"rows\":[%s]}\n", step,
                         rank, rows);
}

std::string ShowControls(std::string_view text) {
  std::string shown;
  for (const char c : text) {
    if (absl::ascii_iscntrl(c) && c != '\n' && c != '\t') {
      absl::StrAppendFormat(&shown, "\\x%02x", c);
    } else {
      shown += c;
    }
  }
  return shown;
}

absl::Status PrintBatches(const Schedule& schedule,
                          const tokenizer::Tokenizer& tokenizer,
                          const PrintOptions& options, std::ostream& out) {
  ABSL_RETURN_IF_ERROR(options.Validate());
  const Dataset& dataset = schedule.dataset();
  for (int64_t step = 1; step <= schedule.steps() && out.good(); ++step) {
    const std::vector<MicroBatch> batches = schedule.Step(step);
    for (int i = 0; i < std::ssize(batches); ++i) {
      const int rank = i % options.world_size;
      if (options.rank.value_or(rank) != rank) continue;
      out << (options.format == PrintOptions::Format::kJson
                  ? BatchAsJson(dataset, batches[i], step, rank)
                  : BatchAsText(dataset, tokenizer, batches[i], step, rank));
    }
  }
  out.flush();
  return absl::OkStatus();
}

}  // namespace temper::data
