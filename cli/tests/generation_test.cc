// `generate`, `chat` and `serve`. tools/peer/check_serve.py tries the server
// with OpenAI's own client.

#include <chrono>
#include <csignal>
#include <string>
#include <thread>

#include "absl/strings/ascii.h"
#include "base/testing.h"
#include "cli/tests/trainer_testing.h"
#include "curl/curl.h"

namespace temper {
namespace {

using nlohmann::json;
using testing::HasSubstr;

Words Sampled() {
  return {"message=Who are you?", "temperature=1", "seed=3",
          "max_new_tokens=24"};
}

TEST(GenerationTest, AStopStringEndsTheAnswerAndIsLeftOut) {
  const Workbench bench;
  const json whole = bench.Run("generate", Sampled()).lines().at(0);
  const std::string text = whole["generated_text"];
  EXPECT_EQ(bench.Run("generate", Sampled() + Words{"format=text"}).out,
            text + "\n");

  const auto letter =
      std::find_if(text.begin() + 8, text.end(), absl::ascii_isalpha);
  ASSERT_NE(letter, text.end());
  const json cut =
      bench
          .Run("generate", Sampled() + Words{std::string("stop=[never, '") +
                                             *letter + "']"})
          .lines()
          .at(0);
  EXPECT_EQ(cut["generated_text"], text.substr(0, text.find(*letter)));
  EXPECT_LT(cut["generated_tokens"].size(), whole["generated_tokens"].size());
  bench.Train("a", {"stop=###", "max_steps=1"});
  EXPECT_NE(bench.Read("a/run.yaml").find("###"), std::string::npos);
  EXPECT_TRUE(
      Exited(bench.Run("generate", {"message=a", "stop=['']"}), 2, {"stop"}));
}

TEST(GenerationTest, ChatTakesASystemMessage) {
  Workbench bench;
  bench.Write("prompts.jsonl",
              R"({"system": "Be brief.", "prompt": "Hi"}
{"messages": [{"role": "user", "content": "Hi"}]})");
  const Outcome expected = bench.Run(
      "generate", {"prompts=prompts.jsonl", "max_new_tokens=9", "format=text"});
  bench.Write("typed", "/system Be brief.\nHi\n/clear\n/system\nHi\n");
  bench.set_prelude("exec <typed");
  EXPECT_EQ(bench.Run("chat", {"max_new_tokens=9"}).out, expected.out);
}

class Server {
 public:
  Server(const Workbench& bench, const Words& settings)
      : bench_(bench),
        child_(bench.Start(Words{"serve", "config.yaml", "port=0"} + settings,
                           "serve")) {
    while (!url_.ends_with('\n') && !child_.HasEnded()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      if (exists(bench.Path("serve.out"))) url_ = bench.Read("serve.out");
    }
    absl::StripAsciiWhitespace(&url_);
  }

  // Returns the status and the body. Without `body`, it sends GET.
  std::pair<int64_t, json> Ask(const std::string& path,
                               const std::string& body = "",
                               const char* header = "Accept: */*") const {
    CURL* curl = curl_easy_init();
    curl_slist* headers = curl_slist_append(nullptr, header);
    std::string reply;
    curl_easy_setopt(curl, CURLOPT_URL, (url_ + path).c_str());
    curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    if (!body.empty()) curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.c_str());
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &reply);
    curl_easy_setopt(
        curl, CURLOPT_WRITEFUNCTION,
        +[](char* data, size_t, size_t size, std::string* to) {
          to->append(data, size);
          return size;
        });
    EXPECT_EQ(curl_easy_perform(curl), CURLE_OK);
    int64_t status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_cleanup(curl);
    curl_slist_free_all(headers);
    return {status, json::parse(reply)};
  }

  Outcome Stop() {
    child_.Signal(SIGTERM);
    return bench_.Wait(child_, "serve");
  }

  const std::string& url() const { return url_; }

 private:
  const Workbench& bench_;
  regression::ChildProcess child_;
  std::string url_;
};

TEST(ServeTest, GivesTheAnswersOfGenerateForEachAdapter) {
  const Workbench bench;
  bench.Train("a", {"peft_config=lora", "learning_rate=1e-2"});
  const Words adapters = {"lora_paths=[mine=a]"};
  Server server(bench, adapters);
  ASSERT_THAT(server.url(),
              testing::MatchesRegex("http://127.0.0.1:[0-9]+/v1"));
  const json models = server.Ask("/models").second["data"];
  ASSERT_EQ(models.size(), 2);
  for (const int i : {0, 1}) {
    const json expected =
        bench
            .Run("generate", Sampled() + adapters +
                                 Words{i ? "adapter=mine" : "adapter=none"})
            .lines()
            .at(0);
    const json request = {
        {"model", models[i]["id"]},
        {"messages", {{{"role", "user"}, {"content", "Who are you?"}}}},
        {"temperature", 1},
        {"seed", 3},
        {"max_tokens", 24},
        {"logprobs", true}};
    const json choice =
        server.Ask("/chat/completions", request.dump()).second["choices"][0];
    EXPECT_EQ(choice["message"]["content"], expected["generated_text"]);
    EXPECT_EQ(choice["logprobs"]["content"].back()["logprob"],
              expected["logprobs"].back());
  }
  const std::string port = server.url().substr(17, server.url().size() - 20);
  EXPECT_TRUE(Exited(bench.Run("serve", {"port=" + port}), 2, {"in use"}));
  EXPECT_TRUE(Exited(server.Stop(), 0));
}

TEST(ServeTest, ABadRequestGetsAnErrorAndTheServerGoesOn) {
  const Workbench bench;
  const Server server(bench, {});
  const std::tuple<std::string, std::string, int64_t> cases[] = {
      {"/completions", "{", 400},
      {"/completions", R"({"prompt": [999999]})", 400},
      {"/completions", R"({"prompt": ")" + std::string(99999, 'x') + "\"}",
       400},
      {"/completions", R"({"prompt": "a", "model": "other"})", 404},
      {"/completions", std::string(5 << 20, ' '), 413},
      {"/embeddings", "{}", 404}};
  for (const auto& [path, body, expected] : cases) {
    const auto [status, reply] = server.Ask(path, body);
    EXPECT_EQ(status, expected) << reply;
    EXPECT_EQ(reply["error"]["type"], "invalid_request_error");
  }
  EXPECT_EQ(server.Ask("/models", "", "Origin: http://example.com").first, 403);
  EXPECT_EQ(server.Ask("/completions", R"({"prompt": "a"})").first, 200);
}

TEST(ServeTest, AKeyFromTheEnvironmentIsRequired) {
  Workbench bench;
  bench.set_prelude("export TEMPER_API_KEY=secret");
  Server server(bench, {});
  EXPECT_EQ(server.Ask("/models").first, 401);
  EXPECT_EQ(server.Ask("/models", "", "Authorization: Bearer secre").first,
            401);
  EXPECT_EQ(server.Ask("/models", "", "Authorization: Bearer secret").first,
            200);
  EXPECT_EQ(server.Ask("/../health").first, 200);
  EXPECT_THAT(server.Stop().err, testing::Not(HasSubstr("secret")));
}

}  // namespace
}  // namespace temper
