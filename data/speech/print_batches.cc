#include "data/speech/print_batches.h"

#include <algorithm>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "io/json.h"
#include "nlohmann/json.hpp"

namespace temper::data::speech {
namespace {

// Requires valid UTF-8.
void AppendQuoted(std::string_view text, std::string& out) {
  const bool plain = std::ranges::none_of(
      text, [](uint8_t c) { return c < ' ' || c == '"' || c == '\\'; });
  if (plain) {
    absl::StrAppend(&out, "\"", text, "\"");
  } else {
    out += io::DumpJson(text);
  }
}

void AppendAsJson(const Utterance& utterance, std::string& out) {
  out += R"({"id":)";
  AppendQuoted(utterance.id, out);
  absl::StrAppend(&out, R"(,"duration":)",
                  ShortestDecimal(utterance.excerpt.duration), R"(,"text":)");
  AppendQuoted(utterance.text ? *utterance.text : std::string_view(), out);
  if (!utterance.language.empty()) {
    out += R"(,"lang":)";
    AppendQuoted(utterance.language, out);
  }
  out += '}';
}

absl::StatusOr<std::string> Describe(const Corpus& corpus, const Batch& batch,
                                     int64_t step, int rank, bool json) {
  std::string rows;
  for (const uint32_t index : batch) {
    ABSL_ASSIGN_OR_RETURN(const Utterance u, corpus.utterances.Get(index));
    if (json) {
      if (!rows.empty()) rows += ',';
      AppendAsJson(u, rows);
    } else {
      absl::StrAppendFormat(
          &rows, "--- step %d, rank %d, %s: %s, %.2f s\n⟦%s⟧\n", step, rank,
          u.Where(), u.id, u.excerpt.duration, u.text.value_or(""));
    }
  }
  return json ? BatchLine(step, rank, rows) : ShowControls(rows);
}

}  // namespace

absl::Status PrintBatches(Schedule& schedule, const PrintOptions& options,
                          std::ostream& out) {
  ABSL_RETURN_IF_ERROR(options.Validate());
  for (int64_t number = 1; number <= schedule.steps() && out.good(); ++number) {
    const Step step = schedule.Get(number);
    for (int i = 0; i < std::ssize(step.batches); ++i) {
      const int rank = i % options.world_size;
      if (options.rank.value_or(rank) != rank) continue;
      ABSL_ASSIGN_OR_RETURN(
          const std::string text,
          Describe(schedule.corpus(), step.batches[i].utterances, number, rank,
                   options.format == PrintOptions::Format::kJson));
      out << text;
    }
  }
  out.flush();
  return absl::OkStatus();
}

}  // namespace temper::data::speech
