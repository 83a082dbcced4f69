#include "cli/serve/api.h"

#include <algorithm>
#include <map>
#include <random>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "io/json.h"

namespace temper::cli {
namespace {

// Each takes about 800 bytes until a response that does not stream is sent.
constexpr int64_t kMostHeldLogprobs = 1 << 18;

uint64_t Entropy() {
  std::random_device source;
  return std::uniform_int_distribution<uint64_t>()(source);
}

absl::StatusOr<Api::Model> FindModel(const Api& api, const std::string& name) {
  std::vector<std::string_view> names;
  for (const Api::Model& model : api.models) {
    if (model.name == name) return model;
    names.push_back(model.name);
  }
  return absl::NotFoundError(
      absl::StrFormat("model: expected one of %s, but found %s.",
                      absl::StrJoin(names, ", "), io::DescribeJson(name)));
}

io::Json Describe(const Api& api, const Api::Model& model) {
  return {{"id", model.name},
          {"object", "model"},
          {"created", api.started},
          {"owned_by", "temper"},
          {"max_model_len", api.encoder.max_positions}};
}

}  // namespace

Reply::Reply(std::unique_ptr<RequestQueue::Ticket> ticket, ApiResponse response,
             bool streams)
    : ticket_(std::move(ticket)),
      response_(std::move(response)),
      streams_(streams) {}

absl::Status Reply::Send(absl::FunctionRef<bool(std::string_view)> send) {
  while (!response_.done()) {
    ABSL_ASSIGN_OR_RETURN(const std::vector<Update> updates, ticket_->Next());
    std::string text;
    for (const Update& update : updates) text += response_.Add(update);
    if (response_.done() && !streams_) text = response_.Body();
    if (!send(text)) return absl::CancelledError("The client has left.");
  }
  return absl::OkStatus();
}

std::string Api::ListModels() const {
  io::Json list = io::Json::array();
  for (const Model& model : models) list.push_back(Describe(*this, model));
  return io::DumpJson({{"object", "list"}, {"data", std::move(list)}});
}

absl::StatusOr<std::string> Api::DescribeModel(const std::string& name) const {
  ABSL_ASSIGN_OR_RETURN(const Model model, FindModel(*this, name));
  return io::DumpJson(Describe(*this, model));
}

absl::StatusOr<std::unique_ptr<Reply>> Api::Start(Endpoint endpoint,
                                                  std::string_view body) const {
  ABSL_ASSIGN_OR_RETURN(const ApiRequest asked,
                        ParseApiRequest(endpoint, body, defaults));
  ABSL_ASSIGN_OR_RETURN(const Model model,
                        FindModel(*this, asked.model.value_or(models[0].name)));
  ApiResponse::Header header{
      absl::StrCat(absl::Hex(Entropy(), absl::kZeroPad16)),
      absl::ToUnixSeconds(absl::Now()), model.name};
  std::vector<inference::Request> requests;
  std::map<uint64_t, uint64_t> repeats;
  int64_t logprobs = 0;
  for (const data::Prompt& prompt : asked.prompts) {
    absl::StatusOr<std::vector<int32_t>> tokens = encoder.Encode(prompt);
    if (!tokens.ok()) {
      return Refuse("%s: %s",
                    endpoint == Endpoint::kChat ? "messages" : "prompt",
                    tokens.status().message());
    }
    inference::Request request = asked.generation.NewRequest();
    request.prompt = *std::move(tokens);
    request.adapter = model.adapter;
    request.top_logprobs = asked.top_logprobs.value_or(0);
    // The last token is never read, so it needs no position.
    request.max_new_tokens =
        std::min(request.max_new_tokens,
                 encoder.max_positions - std::ssize(request.prompt) + 1);
    header.prompt_tokens += std::ssize(request.prompt);
    const RandomKey key = inference::PromptKey(
        asked.seed ? static_cast<uint64_t>(*asked.seed) : Entropy(),
        request.prompt);
    for (int64_t i = 0; i < asked.n; ++i) {
      requests.emplace_back(request).key = key.Fold(repeats[key.Bits(0)]++);
    }
    logprobs += asked.n * request.max_new_tokens * (request.top_logprobs + 1);
  }
  if (asked.top_logprobs && !asked.stream && logprobs > kMostHeldLogprobs) {
    return Refuse(
        "logprobs: the response could hold %d of them, but the most is %d. "
        "Stream it, or lower max_tokens, n or top_logprobs.",
        logprobs, kMostHeldLogprobs);
  }
  ABSL_ASSIGN_OR_RETURN(auto ticket, queue->Submit(std::move(requests)));
  return std::make_unique<Reply>(
      std::move(ticket),
      ApiResponse(asked, std::move(header), encoder.text->tokenizer),
      asked.stream);
}

}  // namespace temper::cli
