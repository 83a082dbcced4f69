#include "inference/many_ranks.h"

#include <cmath>
#include <limits>
#include <utility>

#include "io/json.h"
#include "runtime/stop_signal.h"

namespace temper::inference {

absl::StatusOr<std::vector<Completion>> GenerateOnAllRanks(
    const runtime::Rank& rank, Engine& engine, std::vector<Request> requests,
    int64_t group) {
  distributed::Group& world = rank.world();
  const auto owner = [&](size_t i) {
    return static_cast<int>(i / group % world.size());
  };
  std::vector<Request> own;
  for (size_t i = 0; i < requests.size(); ++i) {
    if (owner(i) == world.rank()) own.push_back(std::move(requests[i]));
  }
  std::string lines;
  const absl::Status status = Generate(
      engine, std::move(own),
      [&](size_t /*index*/, const Completion& completion) {
        lines += io::DumpJson(ToJson(completion)) + '\n';
        return absl::OkStatus();
      },
      [] {
        return runtime::StopRequested() ? absl::CancelledError()
                                        : absl::OkStatus();
      });
  ABSL_RETURN_IF_ERROR(rank.CheckInterrupted());
  ABSL_RETURN_IF_ERROR(rank.ShareError(status));

  ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> by_rank,
                        world.AllGatherStrings(lines));
  std::vector<std::string_view> unread(by_rank.begin(), by_rank.end());
  std::vector<Completion> completions;
  for (size_t i = 0; i < requests.size(); ++i) {
    std::string_view& rest = unread[owner(i)];
    const size_t end = rest.find('\n');
    ABSL_ASSIGN_OR_RETURN(const io::Json json,
                          io::ParseJson(rest.substr(0, end), "a completion"));
    ABSL_ASSIGN_OR_RETURN(completions.emplace_back(), CompletionOf(json));
    rest.remove_prefix(end + 1);
  }
  return completions;
}

absl::Status StartScorers(const runtime::Rank& rank, ScorerList& scorers) {
  return rank.ShareError(rank.leads() ? scorers.Start() : absl::OkStatus());
}

absl::StatusOr<std::vector<std::vector<Score>>> RateOnLeader(
    const runtime::Rank& rank, ScorerList& scorers,
    absl::Span<const data::Question* const> questions,
    absl::Span<const Completion> answers) {
  // The other ranks add zeros to it. NaN stands for no score.
  const size_t width = scorers.names().size();
  std::vector<double> table(answers.size() * width);
  const auto rate = [&]() -> absl::Status {
    for (size_t i = 0; i < answers.size() && !runtime::StopRequested(); ++i) {
      ABSL_ASSIGN_OR_RETURN(const std::vector<Score> scores,
                            scorers.Rate(*questions[i], answers[i]));
      for (size_t j = 0; j < width; ++j) {
        table[i * width + j] =
            scores[j].value_or(std::numeric_limits<double>::quiet_NaN());
      }
    }
    return absl::OkStatus();
  };
  const absl::Status status = rank.leads() ? rate() : absl::OkStatus();
  ABSL_RETURN_IF_ERROR(rank.CheckInterrupted());
  ABSL_RETURN_IF_ERROR(rank.ShareError(status));
  ABSL_RETURN_IF_ERROR(rank.world().Sum(absl::MakeSpan(table)));
  std::vector<std::vector<Score>> scores(answers.size());
  for (size_t i = 0; i < table.size(); ++i) {
    scores[i / width].push_back(std::isnan(table[i]) ? Score() : table[i]);
  }
  return scores;
}

io::Json ToJson(const Completion& completion) {
  return {{"tokens", completion.tokens},
          {"logprobs", completion.logprobs},
          {"text", completion.text},
          {"truncated", completion.truncated}};
}

absl::StatusOr<Completion> CompletionOf(const io::Json& json) {
  Completion completion;
  ABSL_ASSIGN_OR_RETURN(completion.tokens,
                        io::Get<std::vector<int>>(json, "tokens"));
  ABSL_ASSIGN_OR_RETURN(const auto logprobs,
                        io::Get<std::vector<double>>(json, "logprobs"));
  completion.logprobs.assign(logprobs.begin(), logprobs.end());
  ABSL_ASSIGN_OR_RETURN(completion.text, io::Get<std::string>(json, "text"));
  ABSL_ASSIGN_OR_RETURN(completion.truncated, io::Get<bool>(json, "truncated"));
  return completion;
}

}  // namespace temper::inference
