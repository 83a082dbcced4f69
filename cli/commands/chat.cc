// `chat`: answers what the user types.

#include <algorithm>
#include <iostream>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "cli/commands/commands.h"
#include "cli/line_reader.h"
#include "inference/answers.h"
#include "io/mapped_file.h"
#include "train/modalities.h"

namespace temper::cli {
namespace {

constexpr std::string_view kUsage =
    "Type a message, or /clear, /adapter NAME or /exit. /system TEXT sets the "
    "system message.\n";

// Whether a line starts with a slash and a word, as the commands are.
bool LooksLikeCommand(std::string_view line) {
  return absl::ConsumePrefix(&line, "/") &&
         std::ranges::all_of(line.substr(0, line.find(' ')),
                             absl::ascii_isalpha);
}

inference::EngineOptions OptionsForChat(const inference::TextModel& text,
                                        const inference::ServedModel& served) {
  inference::EngineOptions options = inference::EngineOptionsOf(text, served);
  options.conversations = true;
  return options;
}

class Chat {
 public:
  Chat(const Config& config, const inference::TextModel& text,
       const inference::ServedModel& served, std::ostream& out)
      : served_(served),
        builder_(config, text, served),
        engine_(served.built->model, served.rank->kernels(),
                OptionsForChat(text, served)),
        out_(out) {}

  absl::Status Take(std::string_view line) {
    if (line == "/clear") {
      turns_.clear();
    } else if (line == "/system") {
      system_.reset();
    } else if (absl::ConsumePrefix(&line, "/system ")) {
      system_ = absl::StripAsciiWhitespace(line);
    } else if (absl::ConsumePrefix(&line, "/adapter ")) {
      ABSL_RETURN_IF_ERROR(served_.Route(std::string(line)).status());
      adapter_ = line;
    } else if (LooksLikeCommand(line)) {
      std::cerr << kUsage;
    } else if (!line.empty()) {
      return Answer({.role = "user", .content = std::string(line)});
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Answer(const tokenizer::Message& question) {
    std::vector<tokenizer::Message> messages = turns_;
    if (system_) messages.insert(messages.begin(), {"system", *system_});
    messages.push_back(question);
    ABSL_ASSIGN_OR_RETURN(
        inference::Request request,
        builder_.Build({"", tokenizer::Conversation{messages}, adapter_}));
    request.on_token = [&](const inference::Completion& /*so_far*/,
                           std::string_view text) {
      out_ << text << std::flush;
    };
    ABSL_ASSIGN_OR_RETURN(
        const std::vector<inference::Completion> answers,
        inference::GenerateAll(engine_, {std::move(request)}));
    out_ << '\n' << std::flush;
    turns_.insert(turns_.end(), {question, {"assistant", answers[0].text}});
    return io::CheckMappedFiles();
  }

  const inference::ServedModel& served_;
  inference::RequestBuilder builder_;
  inference::Engine engine_;
  std::ostream& out_;
  std::optional<std::string> system_;
  std::vector<tokenizer::Message> turns_;
  std::optional<std::string> adapter_;
};

}  // namespace

absl::Status ChatCommand(const runtime::Rank& rank, const Config& config,
                         std::ostream& out) {
  ABSL_ASSIGN_OR_RETURN(const inference::ServedModel served,
                        inference::ServedModel::Open(rank, config));
  ABSL_ASSIGN_OR_RETURN(const auto modality,
                        train::OpenModality(served, config));
  ABSL_ASSIGN_OR_RETURN(const inference::TextModel* text,
                        modality->Text("`chat`"));
  ABSL_RETURN_IF_ERROR(served.CheckWritesText());
  rank.Say(text->encoder.FallbackNotice());
  ABSL_RETURN_IF_ERROR(served.LoadWhole());
  Chat chat(config, *text, served, out);
  std::cerr << kUsage;
  while (out) {
    const std::string line = ReadLine("> ").value_or("/exit");
    const std::string_view typed = absl::StripAsciiWhitespace(line);
    if (typed == "/exit") break;
    // The chat continues after a bad message, but not after a model failure.
    absl::Status status = chat.Take(typed);
    if (absl::IsAborted(status)) return status;
    if (!status.ok()) std::cerr << "error: " << status.message() << '\n';
  }
  return absl::OkStatus();
}

}  // namespace temper::cli
