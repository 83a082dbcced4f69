#include "cli/report/samples.h"

#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace temper::cli {
namespace {

using io::Json;
using Samples = std::vector<const Json*>;

std::map<int64_t, Samples> ByStep(const Run& run, std::string_view kind) {
  std::map<int64_t, Samples> steps;
  for (const Json& sample : run.samples) {
    if (io::Get<std::string>(sample, "kind").value_or("") != kind) continue;
    steps[io::Get<int64_t>(sample, "step").value()].push_back(&sample);
  }
  return steps;
}

std::string Text(const Json& sample, std::string_view key) {
  return absl::StrCat(
      "<div>", EscapeHtml(io::Get<std::string>(sample, key).value_or("–")),
      "</div>");
}

std::string Answer(const Json& sample) {
  std::vector<std::string> parts;
  const auto add = [&](const std::string& name, const Json* score) {
    if (score == nullptr || !score->is_number()) return;
    parts.push_back(
        absl::StrCat(EscapeHtml(name), " ", BriefNumber(score->get<double>())));
  };
  add("reward", io::Find(sample, "reward"));
  if (const Json* scores = io::Find(sample, "scores")) {
    for (const auto& [name, score] : scores->items()) add(name, &score);
  }
  return absl::StrCat(Text(sample, "answer"), "<small>",
                      absl::StrJoin(parts, ", "), "</small>");
}

std::string Row(const std::vector<std::string>& cells,
                std::string_view tag = "td") {
  std::string row = "<tr>";
  for (const std::string& cell : cells)
    absl::StrAppend(&row, "<", tag, ">", cell, "</", tag, ">");
  return row + "</tr>\n";
}

std::string Table(std::string_view title, const Run& run,
                  const std::string& rows) {
  return absl::StrCat(
      "<h2>", title, " <small>", EscapeHtml(run.label),
      R"(</small></h2><div class="table"><table class="samples">)", rows,
      "</table></div>\n");
}

std::string Heading(int64_t step) {
  return step == 0 ? "Before tuning" : absl::StrCat("After step ", step);
}

std::string HeldOutAnswers(const Run& run) {
  const std::map<int64_t, Samples> steps = ByStep(run, "eval");
  if (steps.empty()) return "";
  const auto& [first_step, first] = *steps.begin();
  const auto& [last_step, last] = steps.contains(run.result_step)
                                      ? *steps.find(run.result_step)
                                      : *steps.rbegin();
  const bool compares = first_step != last_step && first.size() == last.size();
  std::vector<std::string> head = {"Prompt", "Reference", Heading(last_step)};
  if (compares) head.insert(head.end() - 1, Heading(first_step));
  std::string rows = Row(head, "th");
  for (size_t i = 0; i < last.size(); ++i) {
    std::vector cells = {Text(*last[i], "prompt"), Text(*last[i], "reference"),
                         Answer(*last[i])};
    if (compares) cells.insert(cells.end() - 1, Answer(*first[i]));
    rows += Row(cells);
  }
  return Table("Held-out answers", run, rows);
}

std::string TrainingAnswers(const Run& run) {
  const std::map<int64_t, Samples> steps = ByStep(run, "train");
  if (steps.empty()) return "";
  std::string rows = Row({"Step", "Prompt", "Answer"}, "th");
  for (const auto& [step, samples] : steps) {
    if (step != steps.begin()->first && step != steps.rbegin()->first) continue;
    for (const Json* sample : samples) {
      rows +=
          Row({absl::StrCat(step), Text(*sample, "prompt"), Answer(*sample)});
    }
  }
  return Table("Sampled answers", run, rows);
}

}  // namespace

std::string RenderSamples(const std::vector<Run>& runs) {
  std::string html;
  for (const Run& run : runs)
    absl::StrAppend(&html, HeldOutAnswers(run), TrainingAnswers(run));
  return html;
}

}  // namespace temper::cli
