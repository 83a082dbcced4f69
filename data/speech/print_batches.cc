#include "data/speech/print_batches.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "io/json.h"
#include "nlohmann/json.hpp"

namespace temper::data::speech {
namespace {

constexpr size_t kBatchesAtOnce = 128;

struct Printed {
  int64_t step = 0;
  int rank = 0;
  Batch batch;
  absl::StatusOr<std::string> text = std::string();
};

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
                          int threads, std::ostream& out) {
  ABSL_RETURN_IF_ERROR(options.Validate());
  ThreadPool pool(threads);
  for (int64_t number = 1; number <= schedule.steps() && out.good();) {
    std::vector<Printed> some;
    for (; number <= schedule.steps() && some.size() < kBatchesAtOnce;
         ++number) {
      Step step = schedule.Get(number);
      for (int i = 0; i < std::ssize(step.batches); ++i) {
        const int rank = i % options.world_size;
        if (options.rank.value_or(rank) != rank) continue;
        some.push_back({number, rank, std::move(step.batches[i].utterances)});
      }
    }
    pool.Run(std::ssize(some), [&](int64_t i, int /*thread*/) {
      auto& [step, rank, batch, text] = some[i];
      text = Describe(schedule.corpus(), batch, step, rank,
                      options.format == PrintOptions::Format::kJson);
    });
    for (const Printed& printed : some) {
      ABSL_RETURN_IF_ERROR(printed.text.status());
      out << *printed.text;
    }
  }
  out.flush();
  return absl::OkStatus();
}

}  // namespace temper::data::speech
