#include "cli/advice.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/text.h"

namespace temper::cli {
namespace {

using registry::Value;
using Rows = Situation::Rows;

int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

class Advisor {
 public:
  Advisor(const Situation& situation, const Value& given, int rung)
      : s_(situation),
        given_(given),
        rung_(rung),
        rows_(std::ssize(s_.lengths)) {}

  std::vector<Setting> Choose() && {
    for (const char* key : {"model", "train_dataset"}) Set(key, "null", "");
    Set("output_dir", "outputs/tuned", "");
    ChooseMethod();
    const int64_t cutoff_len = ChooseLength();
    const int64_t held_out = ChooseHeldOutRows();
    const int64_t steps = ChooseSteps(cutoff_len, rows_ - held_out);
    ChooseRate(steps);
    if (held_out > 0 || s_.has_eval_dataset) ChooseEvaluation(steps);
    for (const auto& [key, value] : given_.entries()) {
      if (std::ranges::count(settings_, key, &Setting::key) == 0)
        Set(key, "null", "");
    }
    return std::move(settings_);
  }

 private:
  // Returns the value that holds.
  const Value& Set(const std::string& key, const std::string& yaml,
                   std::string reason) {
    Value value = registry::ParseInlineYaml(yaml, "").value();
    if (const Value* own = given_.Find(key)) {
      // A dotted key such as peft_config.r changes one part of the advice.
      if (own->is_mapping() && value.is_mapping() &&
          own->Find("name") == nullptr) {
        for (const auto& [name, item] : own->entries()) value.Set(name, item);
      } else {
        value = *own;
      }
      if (!reason.empty()) reason = "As you asked.";
    }
    return settings_
        .emplace_back(Setting{key, std::move(value), std::move(reason)})
        .value;
  }

  int64_t SetCount(const std::string& key, int64_t count, std::string reason) {
    return std::max<int64_t>(1, Set(key, absl::StrCat(count), std::move(reason))
                                    .AsInt()
                                    .value_or(count));
  }

  int64_t Percentile(int64_t percent) const {
    return s_.lengths[CeilDiv(rows_ * percent, 100) - 1];
  }

  void ChooseMethod() {
    const Value& method = Set(
        "peft_config", "{name: lora, r: 16, lora_alpha: 32, lora_dropout: 0}",
        "An adapter takes little memory, and forgets less than full tuning.");
    const Value* name = method.Find("name");
    lora_ = (name ? *name : method).text() == "lora";
    if (rung_ >= 2) {
      Set("quant_config", "bnb",
          "QLoRA, since the model fits here only in 4 bits.");
    } else if (lora_ && SuitsInt8(method)) {
      Set("quant_config", "int8",
          "Faster on a CPU, and learns as well. Remove it for a GPU.");
    }
  }

  // DoRA decodes int8 weights for every pass. Pairs are told apart by small
  // differences, which int8's rounding would blur.
  bool SuitsInt8(const Value& lora) const {
    const Value* dora = lora.Find("use_dora");
    return !s_.on_gpu && !s_.stored_in_four_bits && s_.kind != Rows::kPairs &&
           (dora == nullptr || !dora->AsBool().value_or(false));
  }

  int64_t ChooseLength() {
    const int64_t most = std::min<int64_t>(
        s_.max_positions, s_.kind == Rows::kText ? 2048 : 16384);
    const int64_t longest = s_.lengths.back();
    // One huge row should not decide the memory of the whole run.
    const bool outlier = longest > std::max<int64_t>(2048, 2 * Percentile(99));
    const int64_t length =
        std::min(CeilDiv(outlier ? Percentile(99) : longest, 64) * 64, most);
    const int64_t over =
        s_.lengths.end() - std::ranges::upper_bound(s_.lengths, length);
    const int64_t cutoff_len = SetCount(
        "cutoff_len", length,
        over == 0 ? absl::StrFormat("The longest row has %s tokens.",
                                    WithCommas(longest))
                  : absl::StrFormat("All but %s of the %s rows fit.",
                                    WithCommas(over), WithCommas(rows_)));
    if (longest <= cutoff_len) return cutoff_len;
    if (s_.kind == Rows::kText) {
      Set("long_rows", "split", "A longer text goes on in further rows.");
      rows_ = 0;
      for (const int64_t tokens : s_.lengths)
        rows_ += CeilDiv(tokens, cutoff_len);
    } else if (s_.kind != Rows::kLabelled) {
      Set("long_rows", "drop",
          "A reply that is cut off would teach the model not to stop.");
      rows_ = std::max<int64_t>(
          1, std::ranges::upper_bound(s_.lengths, cutoff_len) -
                 s_.lengths.begin());
    }
    return cutoff_len;
  }

  int64_t ChooseHeldOutRows() {
    constexpr int64_t kFewest = 10;
    if (s_.has_eval_dataset ||
        (rows_ < kFewest && given_.Find("eval_size") == nullptr))
      return 0;
    const double size =
        Set("eval_size", absl::StrCat(std::clamp<int64_t>(rows_ / 10, 2, 200)),
            "Rows that are not trained on show whether the model really "
            "improves.")
            .AsDouble()
            .value_or(0);
    const double count =
        size < 1 ? std::ceil(size * static_cast<double>(rows_)) : size;
    return static_cast<int64_t>(
        std::min(count, static_cast<double>(rows_ - 1)));
  }

  int64_t ChooseSteps(int64_t cutoff_len, int64_t rows) {
    const int64_t wanted = rows < 200      ? 4
                           : rows < 5'000  ? 8
                           : rows < 50'000 ? 16
                                           : 32;
    const int64_t asked =
        given_.Find("global_batch_size")
            ? given_.Find("global_batch_size")->AsInt().value_or(wanted)
            : CeilDiv(wanted, s_.ranks) * s_.ranks;
    const int64_t typical =
        std::min(cutoff_len, s_.lengths[s_.lengths.size() / 2]);
    int64_t micro = std::clamp<int64_t>((s_.on_gpu ? 8192 : 1024) / typical, 1,
                                        std::max<int64_t>(asked / s_.ranks, 1));
    if (rung_ % 2 == 1) micro = 1;
    while (asked % micro != 0) --micro;
    micro = SetCount(
        "micro_batch_size", micro,
        rung_ % 2 == 1 ? "More would not fit in memory."
                       : "Rows in one pass. It affects only speed and memory.");
    const int64_t batch =
        SetCount("global_batch_size", CeilDiv(asked, micro) * micro,
                 "Rows in one step. Little data needs small steps.");
    const int64_t per_epoch = CeilDiv(rows, batch);
    if (const Value* limit = given_.Find("max_steps");
        limit && limit->AsInt().value_or(0) > 0) {
      return limit->AsInt().value();
    }
    constexpr int64_t kFewestSteps = 30;
    int64_t epochs = rows < 5'000 ? 3 : rows < 50'000 ? 2 : 1;
    if (s_.kind == Rows::kPairs) epochs = 1;
    epochs = std::clamp<int64_t>(CeilDiv(kFewestSteps, per_epoch), epochs, 10);
    const double chosen = Set("num_train_epochs", absl::StrCat(epochs),
                              absl::StrFormat("About %s steps in all.",
                                              WithCommas(epochs * per_epoch)))
                              .AsDouble()
                              .value_or(1);
    return static_cast<int64_t>(
        std::clamp(chosen * static_cast<double>(per_epoch), 1.0, 1e15));
  }

  void ChooseRate(int64_t steps) {
    // A wider model needs a lower rate. This gives the usual 2e-4 at 4,096.
    double rate =
        2e-4 * std::pow(4096.0 / static_cast<double>(
                                     std::max<int64_t>(s_.hidden_size, 512)),
                        2.0 / 3);
    if (!lora_) rate /= 10;
    if (s_.kind == Rows::kPairs) rate /= 10;
    Set("learning_rate", absl::StrFormat("%.0e", rate),
        absl::StrCat("Suits ", lora_ ? "LoRA" : "full tuning",
                     s_.kind == Rows::kPairs ? " on pairs" : "",
                     " at this model's width."));
    Set("lr_scheduler_config",
        absl::StrFormat(
            "{name: cosine, warmup_steps: %d}",
            std::min<int64_t>(steps / 20 + (steps > 1 ? 1 : 0), 100)),
        "A short warm-up, and a decay that lets the model settle.");
  }

  void ChooseEvaluation(int64_t steps) {
    constexpr int64_t kShortReply = 32;
    if (s_.json_replies) {
      Set("eval_metrics", "[exact_match, json]",
          "The replies are JSON, so answers can be checked field by field.");
    } else if (s_.final_numbers) {
      Set("eval_metrics", "[number]", "The replies end in a number to check.");
    } else if (s_.kind == Rows::kChats && s_.longest_reply <= kShortReply) {
      Set("eval_metrics", "[exact_match]",
          "The replies are short, so answers can be checked exactly.");
    }
    if (settings_.back().key == "eval_metrics") {
      SetCount("max_new_tokens", std::max<int64_t>(2 * s_.longest_reply, 32),
               "Twice the longest reply.");
    }
    SetCount("eval_steps", std::min<int64_t>(CeilDiv(steps, 6), 1000),
             "Often enough to see overfitting begin.");
    Set("eval_on_start", "true",
        "Gives the untuned model's scores to compare with.");
    Set("load_best_model_at_end", "true",
        "The result is the step with the lowest held-out loss.");
    Set("save_total_limit", "2", "Keeps the best checkpoint and the latest.");
  }

  const Situation& s_;
  const Value& given_;
  const int rung_;
  int64_t rows_;
  bool lora_ = true;
  std::vector<Setting> settings_;
};

}  // namespace

std::vector<Setting> ChooseSettings(const Situation& situation,
                                    const Value& given, int rung) {
  return Advisor(situation, given, rung).Choose();
}

std::string RenderSettings(absl::Span<const Setting> settings) {
  std::string text;
  for (const auto& [key, value, reason] : settings) {
    const std::string line =
        absl::StrCat(key, ": ", registry::ToInlineYaml(value));
    absl::StrAppend(
        &text,
        reason.empty() ? line : absl::StrFormat("%-30s  # %s", line, reason),
        "\n");
  }
  return text;
}

}  // namespace temper::cli
