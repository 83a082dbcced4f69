#include "tokenizer/chat/turn_finder.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "tokenizer/chat/markup.h"

namespace temper::tokenizer {
namespace {

absl::Status Ambiguous(std::string_view why) {
  return Refuse(
      "its targets are ambiguous, because the chat template %s. Set "
      "custom_chat_template to another, such as chatml-tools.",
      why);
}

}  // namespace

TurnFinder::Gap TurnFinder::GapAfter(size_t count) const {
  Gap gap = {count, nullptr, 0, {}};
  for (size_t i = count; i-- > 0 && gap.before == nullptr;) {
    if (places_[i].printed()) gap.before = &places_[i];
  }
  if (gap.before != nullptr) gap.begin = gap.before->end;
  gap.text = rendering_.text().substr(gap.begin);
  for (size_t i = count; i < places_.size(); ++i) {
    if (places_[i].printed() && places_[i].begin >= gap.begin) {
      gap.text = gap.text.substr(0, places_[i].begin - gap.begin);
      break;
    }
  }
  return gap;
}

std::optional<std::string> TurnFinder::Tail(const Gap& gap, Ending ending) {
  // Past an empty message, the text does not tell where in the gap we are.
  const bool typical = gap.count > 0 && places_[gap.count - 1].printed();
  decltype(tails_)::key_type key;
  if (typical) {
    key = {ending, conversation_.messages[gap.count - 1].role, gap.text};
    if (const auto known = tails_.find(key); known != tails_.end()) {
      return known->second;
    }
  }
  const absl::StatusOr<Rendering> shorter =
      format_.Render(conversation_, gap.count, ending);
  if (!shorter.ok()) return std::nullopt;
  const std::optional<std::string_view> tail =
      gap.before != nullptr ? shorter->After(gap.before->last)
                            : shorter->text();
  if (!tail) return std::nullopt;
  if (typical) tails_.emplace(key, *tail);
  return std::string(*tail);
}

absl::StatusOr<size_t> TurnFinder::FindBegin(size_t message) {
  const Gap gap = GapAfter(message);
  const std::optional<std::string> prompt =
      Tail(gap, Ending::kGenerationPrompt);
  const size_t shared = prompt ? SharedMarkup(*prompt, gap.text) : 0;
  // A prompt can go on where the turn does not, as with a think block that only
  // the last turn has. The header then tells how far the two must agree.
  if (const std::string& header = format_.reply_header; !header.empty()) {
    // Empty replies just before this one have their headers in the gap too.
    size_t after = 0;
    const size_t first =
        gap.before == nullptr ? 0 : gap.before - &places_[0] + 1;
    for (size_t i = first; i <= message && after != std::string::npos; ++i) {
      if (conversation_.messages[i].role != "assistant") continue;
      after = gap.text.find(header, after);
      if (after != std::string::npos) after += header.size();
    }
    if (after != std::string::npos) return gap.begin + std::max(shared, after);
  }
  if (prompt && shared >= absl::StripTrailingAsciiWhitespace(*prompt).size()) {
    return gap.begin + shared;
  }
  return Ambiguous("does not open it as it opens a reply to be generated");
}

absl::Status TurnFinder::CheckHoldsOnly(size_t message,
                                        const Turn& turn) const {
  const Placement& own = places_[message];
  if (own.printed() && own.begin < turn.begin) {
    return Ambiguous("prints it before the message that it answers");
  }
  if (turn.end <= turn.begin) return Ambiguous("prints nothing for it");
  for (size_t at = turn.begin; at < turn.end; ++at) {
    const jinja::Origin origin = rendering_.origin(at);
    if (origin != jinja::kFromTemplate &&
        (origin < own.origins_begin || origin >= own.origins_end)) {
      return Ambiguous("prints another message or a tool inside it");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Turn> TurnFinder::Find(size_t message) {
  Turn turn;
  ABSL_ASSIGN_OR_RETURN(turn.begin, FindBegin(message));
  const Gap gap = GapAfter(message + 1);
  std::string_view closing = gap.text;
  if (gap.count < places_.size()) {
    const std::optional<std::string> last = Tail(gap, Ending::kLastMessage);
    if (!last) return Ambiguous("cannot end a conversation with it");
    closing = closing.substr(0, SharedMarkup(*last, closing));
    turn.closes_differently =
        closing.size() < absl::StripTrailingAsciiWhitespace(*last).size();
  }
  turn.closing = std::max(gap.begin, turn.begin);
  turn.end = gap.begin + absl::StripTrailingAsciiWhitespace(closing).size();
  turn.limit = gap.begin + gap.text.size();
  // An empty reply has no character to line up at, so an earlier difference,
  // such as a think block, hides its closing.
  if (!places_[message].printed() && turn.closes_differently) {
    const std::string_view usual = absl::StripTrailingAsciiWhitespace(
        std::string_view(format_.final_closing)
            .substr(0, format_.shared_closing));
    if (rendering_.text().substr(turn.begin).starts_with(usual)) {
      turn.end = turn.begin + usual.size();
      turn.closes_differently = false;
    }
  }
  ABSL_RETURN_IF_ERROR(CheckHoldsOnly(message, turn));
  return turn;
}

}  // namespace temper::tokenizer
