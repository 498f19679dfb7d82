// What the end-to-end tests cannot arrange: short timeouts, small capacities, and an engine that is
// held between steps or fails.
#include "server/server.h"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <future>
#include <list>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "server/monitoring/monitor.h"
#include "server/responses/store.h"
#include "server/routes.h"
#include "server/stall_watch.h"
#include "server/token_text.h"
#include "server/workers.h"
#include "tests/support/catch.h"
#include "tests/text/small_tokenizer.h"
#include "text/chat/chat_format.h"

namespace oriel::test {
namespace {

using namespace std::chrono_literals;

constexpr int kPatienceMs = 60'000;
constexpr Position kContext = 1 << 14;
constexpr const char* kHealth = "GET /health HTTP/1.1\r\nConnection: close\r\n\r\n";

// Says "hi" for ever. While `held`, a step does not end.
struct HeldRunner final : Runner {
  void forward(const StepPlan& /*plan*/) override {
    ++steps;
    steps.notify_all();
    held.wait(true);
    if (fails) throw std::runtime_error("the card fell out");
  }
  void sample(const StepPlan& plan) override {
    sampled = std::ranges::count(plan.chunks, true, &Chunk::samples);
  }
  void collect(StepResult& result) override { result.tokens.assign(sampled, {.token = kSpaceHi}); }

  void release() {
    held = false;
    held.notify_all();
  }

  std::size_t sampled = 0;
  std::atomic<int> steps = 0;
  std::atomic<bool> held = true;
  std::atomic<bool> fails = false;
};

struct Rig {
  explicit Rig(const Timeouts& timeouts = {}, const Capacity& capacity = {},
               const AccessOptions& access = {})
      : server("127.0.0.1", 0, timeouts, capacity, access) {}

  ~Rig() {
    runner.release();
    server.stop();
  }

  const Tokenizer tokenizer = Tokenizer::parse(small_tokenizer_json());
  const ServedModel model{.name = "m", .vocab_size = tokenizer.size(), .max_seq_len = kContext};
  const ChatFormat chat = ChatFormat::load("no-checkpoint", "llama", tokenizer, {});
  HeldRunner runner;
  Engine engine{{.cache = {.groups = {Group{}}, .blocks = 1 << 16},
                 .max_seq_len = kContext,
                 .speculation = Speculation::kOff},
                runner};
  Server server;
  std::future<void> serving =
      std::async(std::launch::async, [this] { server.run(model, tokenizer, chat, engine); });
};

class Peer {
 public:
  Peer(const Rig& rig, const std::string& request) : socket_(::socket(AF_INET, SOCK_STREAM, 0)) {
    const sockaddr_in address{.sin_family = AF_INET,
                              .sin_port = htons(rig.server.port()),
                              .sin_addr = {htonl(INADDR_LOOPBACK)}};
    REQUIRE(::connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0);
    REQUIRE(send(request));
  }
  Peer(const Peer&) = delete;
  ~Peer() { ::close(socket_); }

  [[nodiscard]] bool send(const std::string& bytes) const {
    return ::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes);
  }

  [[nodiscard]] bool hears_within(int milliseconds) const {
    pollfd watched{.fd = socket_, .events = POLLIN};
    return ::poll(&watched, 1, milliseconds) > 0;
  }

  // Until the server closes the connection.
  [[nodiscard]] std::string read_all() const {
    std::string bytes;
    for (std::array<char, 1 << 16> buffer;;) {
      REQUIRE(hears_within(kPatienceMs));
      const ssize_t size = ::read(socket_, buffer.data(), buffer.size());
      if (size <= 0) return bytes;
      bytes.append(buffer.data(), size);
    }
  }

 private:
  int socket_;
};

std::string completion(const std::string& fields, const std::string& key = "",
                       const std::string& path = "/v1/completions") {
  return fmt::format("POST {} HTTP/1.1\r\n{}Connection: close\r\nContent-Length: {}\r\n\r\n{{{}}}",
                     path, key.empty() ? "" : "X-Api-Key: " + key + "\r\n", fields.size() + 2,
                     fields);
}

std::string ask(const Rig& rig, const std::string& request) {
  return Peer(rig, request).read_all();
}

bool comes_true(const auto& condition) {
  const auto deadline = std::chrono::steady_clock::now() + kPatienceMs * 1ms;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(2ms);
  }
  return true;
}

TEST_CASE("health is answered during a step, and a client that leaves then costs no other step") {
  const std::string stream = GENERATE("true", "false");
  Rig rig({}, {.connections = 1, .spare_connections = 0});
  {
    const Peer peer(rig, completion(R"("prompt": [1], "n": 3, "stream": )" + stream));
    rig.runner.steps.wait(0);
  }
  // This is accepted only once the first connection has gone, and its request with it.
  CHECK_THAT(ask(rig, kHealth), ContainsSubstring("200 OK"));
  rig.runner.release();
  REQUIRE(comes_true([&] { return rig.engine.status().running == 0; }));
  CHECK(rig.engine.status().groups[0].used_pages == 0);
  CHECK(rig.runner.steps == 1);
}

TEST_CASE("a step holds up neither a scrape nor the stats") {
  Rig rig({.keep_alive = 1ms});
  const Peer peer(rig, completion(R"("prompt": [1])"));
  rig.runner.steps.wait(0);
  CHECK_THAT(ask(rig, "GET /metrics HTTP/1.0\r\n\r\n"),
             ContainsSubstring("vllm:num_requests_running{model_name=\"m\"} 1\n"));
  CHECK_THAT(ask(rig, "GET /v1/stats HTTP/1.0\r\n\r\n"), ContainsSubstring(R"("tree":null)"));
  CHECK(rig.runner.steps == 1);
}

TEST_CASE("a client that falls silent is closed") {
  const std::string half_a_body = completion(R"("prompt": [1])").substr(0, 80);
  CHECK(ask(Rig({.idle = 1ms}), "").empty());
  CHECK(ask(Rig({.header = 1ms}), "GET /hea").empty());
  CHECK(ask(Rig({.stall = 1ms}), half_a_body).empty());
}

TEST_CASE("a body that trickles in is closed") {
  const Rig rig({.body = 50ms});
  const Peer peer(rig, "POST /tokenize HTTP/1.1\r\nContent-Length: 1000000\r\n\r\n");
  CHECK(comes_true([&] { return !peer.send(" "); }));
}

TEST_CASE("no timeout runs while a request waits for the engine") {
  Rig rig({.body = 1ms, .stall = 1ms});
  const Peer peer(rig, completion(R"("prompt": [1], "max_tokens": 2)"));
  CHECK_FALSE(peer.hears_within(300));
  rig.runner.release();
  CHECK_THAT(peer.read_all(), ContainsSubstring(R"("text":" hi hi")"));
}

TEST_CASE("a client that stops reading is closed, which makes room for another") {
  Rig rig({.stall = 1ms}, {.connections = 1, .spare_connections = 0});
  rig.runner.release();
  const Peer deaf(rig, completion(R"("prompt": [1], "n": 8, "max_tokens": 8000, "stream": true)"));
  CHECK_THAT(ask(rig, kHealth), ContainsSubstring("200 OK"));
  CHECK(deaf.read_all().find("[DONE]") == std::string::npos);
}

TEST_CASE("a connection past the limit waits for one to close") {
  const Rig rig({.crowded = 1h}, {.connections = 1, .spare_connections = 0});
  std::optional<Peer> first(std::in_place, rig, "");
  const Peer second(rig, kHealth);
  CHECK_FALSE(second.hears_within(200));
  first.reset();
  CHECK_THAT(second.read_all(), ContainsSubstring("200 OK"));
}

TEST_CASE("past the server's capacity a request gets a 429, until others have ended") {
  Rig rig({}, {.body_bytes = 1 << 20, .choices = 4, .prompt_tokens = 8});
  const Peer first(rig, completion(R"("prompt": [1, 2], "n": 2)"));
  rig.runner.steps.wait(0);
  const auto padded = [](std::size_t size) {
    return completion(R"("prompt": [1])" + std::string(size, ' '));
  };
  const std::string choices = completion(R"("prompt": [1], "n": 4)");
  const std::string tokens = completion(R"("prompt": [1, 2, 3, 4], "n": 2)");
  CHECK_THAT(ask(rig, choices), ContainsSubstring("429 Too Many Requests"));
  CHECK_THAT(ask(rig, tokens), ContainsSubstring("limit of 8 prompt tokens"));
  CHECK_THAT(ask(rig, padded(2 << 20)), ContainsSubstring("limit of 1048576 bytes"));

  rig.runner.release();
  CHECK_THAT(first.read_all(), ContainsSubstring("200 OK"));
  for (const std::string& request : {choices, tokens, padded(1'000'000), padded(1'000'000)}) {
    CHECK_THAT(ask(rig, request), ContainsSubstring("200 OK"));
  }
}

TEST_CASE("at the limit of connections health is answered, and an idle one makes room") {
  const std::string request = completion(R"("prompt": [1])");
  Rig full({.crowded = 1h}, {.connections = 1});
  const Peer first(full, "");
  CHECK_THAT(ask(full, kHealth), ContainsSubstring("200 OK"));
  CHECK_THAT(ask(full, request), ContainsSubstring("limit of 1 connections"));
  CHECK(ask(Rig({.idle = 1h, .crowded = 1ms}, {.connections = 1}), "").empty());
}

TEST_CASE("on a crowded server only one who was let in keeps the connection") {
  const Rig rig({.crowded = 1h}, {.connections = 1, .spare_connections = 0}, {.api_keys = {"a"}});
  const std::string keyed = "GET /v1/models HTTP/1.1\r\nX-Api-Key: a\r\n\r\n";
  const std::string keyless =
      fmt::format("GET {} HTTP/1.1\r\n\r\n", GENERATE("/health", "/v1/models"));
  const std::string replies = ask(rig, keyed + keyless + keyed);
  const std::size_t second = replies.rfind("HTTP/1.1 ");
  CHECK_THAT(replies.substr(0, second), ContainsSubstring("Connection: keep-alive"));
  CHECK_THAT(replies.substr(second), ContainsSubstring("Connection: close"));
}

TEST_CASE("a request's waits are in the metrics before it ends") {
  Rig rig({.keep_alive = 1ms});
  const Peer peer(rig, completion(R"("prompt": [1], "n": 2)"));
  const auto counts_one = [&](const char* metric) {
    return ask(rig, "GET /metrics HTTP/1.0\r\n\r\n").find(fmt::format("{}_count 1\n", metric)) !=
           std::string::npos;
  };
  rig.runner.steps.wait(0);
  CHECK(counts_one("oriel_queue_seconds"));
  CHECK_FALSE(counts_one("oriel_time_to_first_token_seconds"));
  rig.runner.release();
  CHECK_THAT(peer.read_all(), ContainsSubstring("200 OK"));
  CHECK(counts_one("oriel_queue_seconds"));
  CHECK(counts_one("oriel_time_to_first_token_seconds"));
}

TEST_CASE("a batch that stays small leaves the queue no more places") {
  Rig rig({.keep_alive = 1ms}, {.running = 100, .queued = 2});
  // The first prompt takes a whole step, so the second waits.
  const Peer two(rig,
                 completion(fmt::format(R"("prompt": ["x{0}", "y{0}"])", std::string(2000, 'z'))));
  rig.runner.steps.wait(0);
  const Peer third(rig, completion(R"("prompt": [1], "stream": true)"));
  REQUIRE(third.hears_within(kPatienceMs));
  CHECK_THAT(ask(rig, completion(R"("prompt": [1])")),
             ContainsSubstring("limit of 2 queued requests"));
  rig.runner.release();
  CHECK_THAT(third.read_all(), ContainsSubstring("200 OK"));
}

TEST_CASE("a full queue refuses on the header alone, and a flood leaves another key a place") {
  const std::string fields = R"("prompt": [1], "stream": true)";
  Rig rig({.keep_alive = 1ms}, {.running = 2, .queued = 3}, {.api_keys = {"a", "b"}});
  std::list<Peer> peers;
  for (int i = 0; i < 4; ++i) {
    REQUIRE(peers.emplace_back(rig, completion(fields, "a")).hears_within(kPatienceMs));
  }
  const std::string refused = ask(rig, completion("not even JSON", "a", "/v1/messages"));
  CHECK_THAT(refused, ContainsSubstring("429 Too Many Requests"));
  CHECK_THAT(refused, ContainsSubstring("Retry-After: 1\r\n"));
  CHECK_THAT(refused, ContainsSubstring(R"({"type":"error","error":{"type":"rate_limit_error")"));
  const Peer large(
      rig, "POST /v1/responses HTTP/1.1\r\nX-Api-Key: a\r\nContent-Length: 9000000\r\n\r\n");
  CHECK_THAT(large.read_all(), ContainsSubstring("server_overloaded"));

  REQUIRE(peers.emplace_back(rig, completion(fields, "b")).hears_within(kPatienceMs));
  CHECK_THAT(ask(rig, completion(fields, "b")), ContainsSubstring("429 Too Many Requests"));
  CHECK_THAT(ask(rig, kHealth), ContainsSubstring("200 OK"));
  rig.runner.release();
  for (const Peer& peer : peers) {
    CHECK_THAT(peer.read_all(), ContainsSubstring(": keep-alive") && ContainsSubstring("[DONE]"));
  }
  CHECK_THAT(ask(rig, completion(fields, "a")), ContainsSubstring("[DONE]"));
}

TEST_CASE("unread replies are bounded in total, and a short one is always served") {
  Rig rig({}, {.unread_bytes = 1});
  rig.runner.release();
  const std::string many = R"("prompt": [1], "max_tokens": 2000, "logprobs": 1)";
  CHECK_THAT(ask(rig, completion(many)), ContainsSubstring("limit of 1 bytes of unread replies"));
  CHECK(comes_true([&] { return rig.engine.status().running == 0; }));
  CHECK(rig.runner.steps < 2000);
  const std::string text = R"("prompt": ")" + std::string(40'000, 'x') + '"';
  CHECK_THAT(ask(rig, completion(text, "", "/tokenize")), ContainsSubstring("429 Too Many"));
  CHECK_THAT(ask(rig, completion(R"("prompt": [1])")), ContainsSubstring("200 OK"));
}

TEST_CASE("health is red while the engine has work and does not step") {
  Rig rig({.engine = 150ms});
  const auto health_says = [&](const char* words) {
    return comes_true([&] { return ask(rig, kHealth).find(words) != std::string::npos; });
  };
  const Peer peer(rig, completion(R"("prompt": [1])"));
  CHECK(health_says("engine_stalled"));
  rig.runner.release();
  CHECK(health_says("200 OK"));
}

TEST_CASE("a step that uses the processor is no stall, until it has taken far too long") {
  const auto seconds_to_stall = [](bool has_work, int steps, int computes) {
    StallWatch watch(30s);
    int second = 1;
    while (second < 1000 &&
           !watch.observe({has_work, steps * second, computes * second * 1ms}, 1s)) {
      ++second;
    }
    return second;
  };
  CHECK(seconds_to_stall(true, 0, 0) == 30);
  CHECK(seconds_to_stall(true, 0, 1) == 600);
  CHECK(seconds_to_stall(true, 1, 0) == 1000);
  CHECK(seconds_to_stall(false, 0, 0) == 1000);
}

TEST_CASE("slow jobs hold up neither a quick one nor another tenant's") {
  const auto [tenant, slow_jobs] = GENERATE(std::pair{0, 15}, std::pair{1, 100});
  std::atomic<bool> held = true;
  std::atomic<bool> ran = false;
  Workers workers(2);
  for (int i = 0; i < slow_jobs; ++i) workers.slow.post(0, [&] { held.wait(true); });
  workers.slow.post(tenant, [&] { ran = true; });
  CHECK(comes_true([&] { return ran.load(); }));
  held = false;
  held.notify_all();
}

TEST_CASE("when the model fails, requests are told why and the server ends") {
  Rig rig;
  const Peer peer(rig, completion(R"("prompt": [1])"));
  rig.runner.fails = true;
  rig.runner.release();
  const std::string response = peer.read_all();
  CHECK_THAT(response, ContainsSubstring("503 Service Unavailable"));
  CHECK_THAT(response, ContainsSubstring("the card fell out"));
  CHECK_THROWS_WITH(rig.serving.get(), "the engine has failed: the card fell out");
}

TEST_CASE("offsets pass over characters of a prompt that no token stands for") {
  using Offsets = std::vector<std::size_t>;
  const Tokenizer tokenizer = Tokenizer::parse(small_tokenizer_json());
  CHECK(align(tokenizer, byte_tokens("ab\n c"), "a\004b\035\n\004 c") == Offsets{0, 2, 4, 6, 7});
  const std::string accented = "e\u0301 hi hi";
  CHECK(align(tokenizer, tokenizer.encode(accented, {}), accented) == Offsets{0, 0, 0, 2, 5});
}

ChatFormat bare_chat(const Tokenizer& tokenizer) {
  const auto file =
      std::filesystem::temp_directory_path() / fmt::format("oriel-{}.jinja", getpid());
  std::ofstream(file) << "{% for m in messages %}{{ m.content }}{% endfor %}";
  ChatFormat chat =
      ChatFormat::load("no-checkpoint", "llama", tokenizer, {.chat_template = file.string()});
  std::filesystem::remove(file);
  return chat;
}

// The routes with no threads. What a handler leaves in `slow_part` waits until the test runs it.
struct RouteRig {
  Rig rig;
  const ChatFormat chat = bare_chat(rig.tokenizer);
  Quotas quotas{{.body_bytes = 400'000}};
  ResponseStore store{1 << 20};
  const Condition condition;
  Monitor monitor;
  const Service service{rig.model, rig.tokenizer, chat,    rig.engine, quotas,
                        store,     condition,     monitor, 0};
};

struct Posted {
  Posted(const RouteRig& routes, const std::string& path, const std::string& body)
      : request{"POST", path, body, [] {}} {
    respond(routes.service, request, response);
  }

  HttpRequest request;
  Response response;
};

TEST_CASE("a schema is compiled apart from the threads that other requests need") {
  const RouteRig routes;
  const std::string path =
      GENERATE("/v1/completions", "/v1/chat/completions", "/v1/responses", "/v1/messages");
  std::string chat = R"({"messages":[{"role":"user","content":"hi"}])";
  if (path == "/v1/completions") chat = R"({"prompt":"hi")";
  if (path == "/v1/responses") chat = R"({"input":"hi")";
  // Only compiling it shows that it must be refused.
  const char* format = R"({"type":"json_schema","schema":{"$ref":"#/nowhere"}})";
  const std::string fields = fmt::format(
      R"(,"response_format":{0},"output_format":{0},"text":{{"format":{0}}}}})", format);
  Posted held(routes, path, chat + fields);
  CHECK(held.response.status == 200);
  REQUIRE(held.response.slow_part);

  const Posted other(routes, path, chat + "}");
  CHECK(!other.response.slow_part);
  CHECK(other.response.pending);

  finish_responding(held.response);
  CHECK(held.response.status == 400);
  CHECK_THAT(held.response.body, ContainsSubstring("$ref"));
}

TEST_CASE("a short request that draws a long conversation from the store is treated as long") {
  RouteRig routes;
  routes.store.add("long", "{}", {nullptr, {{.content = std::string(300'000, 'x')}}});
  const auto [path, answer] =
      GENERATE(std::pair{"/v1/responses", "context_length_exceeded"},
               std::pair{"/v1/responses/input_tokens", R"("input_tokens":3000)"});
  const std::string body =
      GENERATE(R"({"previous_response_id":"long"})",
               R"({"previous_response_id":"long","text":{"format":{"type":"json_object"}}})");
  Posted first(routes, path, body);
  REQUIRE(first.response.slow_part);
  CHECK(Posted(routes, path, body).response.status == 429);

  finish_responding(first.response);
  CHECK_THAT(first.response.body, ContainsSubstring(answer));
  CHECK(routes.quotas.body_bytes.taken() == 0);
}

}  // namespace
}  // namespace oriel::test
