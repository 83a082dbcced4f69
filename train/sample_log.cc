#include "train/sample_log.h"

#include <limits>

#include "absl/strings/str_split.h"
#include "base/text.h"
#include "checkpoint/file_names.h"
#include "io/file.h"
#include "io/json.h"

namespace temper::train {
namespace {

using io::Json;

constexpr int kVersion = 1;
constexpr std::string_view kStart = R"({"format_version":)";
constexpr size_t kMostSteps = 32;
constexpr size_t kLongestText = 2000;

// A chat is shown by its last message.
Json Brief(const Json& value) {
  if (value.is_array() && !value.empty() && value.back().is_object()) {
    return Brief(value.back().value("content", Json()));
  }
  if (value.is_null()) return value;
  return Shortened(
      value.is_string() ? value.get<std::string>() : io::DumpJson(value),
      kLongestText);
}

// Drops the step that leaves the smallest gap.
void Thin(std::map<int64_t, std::string>& steps, int64_t spared) {
  int64_t smallest = std::numeric_limits<int64_t>::max();
  int64_t dropped = 0;
  for (auto at = std::next(steps.begin()); std::next(at) != steps.end(); ++at) {
    const int64_t gap = std::next(at)->first - std::prev(at)->first;
    if (at->first == spared || gap >= smallest) continue;
    smallest = gap;
    dropped = at->first;
  }
  steps.erase(dropped);
}

}  // namespace

Json DescribeAnswer(const data::Question& question, const std::string& answer,
                    absl::Span<const std::string> names,
                    absl::Span<const inference::Score> scores) {
  Json by_name = Json::object();
  for (size_t i = 0; i < names.size(); ++i) {
    by_name[names[i]] = scores[i] ? Json(*scores[i]) : Json();
  }
  return {
      {"id", question.Id()},
      {"prompt", question.PromptAsJson()},
      {"reference", question.reference ? Json(*question.reference) : Json()},
      {"answer", answer},
      {"scores", std::move(by_name)}};
}

absl::StatusOr<SampleLog> SampleLog::Open(const std::filesystem::path& folder,
                                          int64_t step) {
  SampleLog log;
  const std::filesystem::path path = folder / checkpoint::kSamplesFile;
  const std::string text = io::ReadFile(path).value_or("");
  if (!text.empty() && !text.starts_with(kStart)) return log;
  log.path_ = path;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    const Json json = io::ParseJson(line, "").value_or(nullptr);
    const auto kind = io::Get<std::string>(json, "kind");
    const auto at = io::Get<int64_t>(json, "step");
    if (step == 0 || !kind.ok() || !at.ok() || *at > step) continue;
    log.lines_[*kind][*at].append(line) += '\n';
  }
  ABSL_RETURN_IF_ERROR(log.Write());
  return log;
}

absl::Status SampleLog::Add(std::string_view kind, int64_t step,
                            absl::Span<const Json> answers, int64_t spared) {
  if (answers.empty() || path_.empty()) return absl::OkStatus();
  std::map<int64_t, std::string>& steps = lines_[std::string(kind)];
  std::string& lines = steps[step] = "";
  for (const Json& answer : answers.subspan(0, kMostAnswers)) {
    Json line = {{"format_version", kVersion}, {"kind", kind}, {"step", step}};
    line.update(answer);
    for (const char* key : {"id", "prompt", "reference", "answer"}) {
      line[key] = Brief(line[key]);
    }
    lines += io::DumpJson(line) + '\n';
  }
  if (steps.size() > kMostSteps) Thin(steps, spared);
  return Write();
}

absl::Status SampleLog::Write() const {
  std::string text;
  for (const auto& [kind, steps] : lines_) {
    for (const auto& [step, lines] : steps) text += lines;
  }
  return text.empty() ? io::Remove(path_) : io::WriteFile(path_, text);
}

}  // namespace temper::train
