#include <algorithm>
#include <fstream>
#include <sstream>

#include "config/error.h"
#include "tests/support/catch.h"
#include "tests/text/reply/chat_rig.h"

namespace oriel::test {
namespace {

// What of a reply a template writes back.
enum Writes : unsigned { kLeast = 0, kReasoning = 1, kTextWithCalls = 2, kManyCalls = 4, kAll = 7 };

struct Known {
  std::string name;
  std::string formats;
  unsigned writes;
};

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

// The assistant's tokens, as the next turn's prompt has them.
std::vector<Token> as_history(const ChatFormat& format, const ChatTurn& turn,
                              Conversation conversation, const Reply& reply) {
  Message message{.role = Role::kAssistant, .content = reply.content, .reasoning = reply.reasoning};
  for (const auto& [name, arguments] : reply.calls) {
    message.tool_calls.push_back(
        {"call0000" + std::to_string(message.tool_calls.size()), name, arguments});
  }
  conversation.messages.push_back(message);
  for (const ToolCall& call : message.tool_calls) {
    conversation.messages.push_back(
        {.role = Role::kTool, .content = "ok", .tool_call_id = call.id});
  }
  if (reply.calls.empty()) conversation.ending = Conversation::Ending::kClosed;
  const std::vector<Token> tokens = format.render(conversation).tokens;

  const auto [ours, first] = std::ranges::mismatch(turn.prompt.tokens, tokens);
  REQUIRE(ours == turn.prompt.tokens.end());
  std::vector<Token> stops = small_vocabulary().stop_tokens();
  stops.insert(stops.end(), turn.stop_tokens.begin(), turn.stop_tokens.end());
  return {first, std::find_first_of(first, tokens.end(), stops.begin(), stops.end())};
}

void check_round_trips(const ChatFormat& format, unsigned writes) {
  Conversation conversation = question();
  conversation.template_arguments = R"({"enable_thinking": true})";
  const ChatTurn turn = format.prepare(conversation, {});

  Reply calling{
      .calls = {{"edit", R"({"lines": ["a", "é"], "note": null, "options": {"dry": false}, )"
                         R"("place": 12, "text": "  if a < b:\n\t\"007\" \\ 😀\n"})"}}};
  if ((writes & kManyCalls) != 0) calling.calls.emplace_back("now", "{}");
  if ((writes & kReasoning) != 0) calling.reasoning = "First this.\n\nThen that.";
  if ((writes & kTextWithCalls) != 0) calling.content = "One moment.";

  for (Reply reply : {calling, Reply{.content = "It is 3 °C.\n\n- [x] done"}}) {
    const std::vector<Token> tokens = as_history(format, turn, conversation, reply);
    INFO(small_vocabulary().tokenizer().decode(tokens, false));
    Reply parsed = parse(turn, tokens);
    CHECK(as_history(format, turn, conversation, parsed) == tokens);
    for (Reply* each : {&reply, &parsed}) {
      for (auto& [name, arguments] : each->calls) arguments = canonical_json(arguments);
    }
    CHECK(parsed == reply);
  }
}

TEST_CASE("a reply rendered by a small template parses back to itself") {
  for (const auto& [name, formats, writes] : std::vector<Known>{
           {"hermes", "hermes tool calls, think reasoning", kAll},
           {"qwen_xml", "qwen_xml tool calls, think reasoning", kAll},
           {"llama3", "llama3 tool calls, no reasoning", kLeast},
           {"mistral", "mistral tool calls, mistral reasoning", kAll},
           {"mistral_list", "mistral_list tool calls, no reasoning", kTextWithCalls | kManyCalls},
           {"gemma4", "gemma4 tool calls, gemma4 reasoning", kAll},
           {"granite", "granite tool calls, granite reasoning", kTextWithCalls | kManyCalls},
           {"plain", "plain tool calls, no reasoning", kTextWithCalls | kManyCalls},
           {"harmony", "harmony tool calls, harmony reasoning", kReasoning | kTextWithCalls}}) {
    INFO(name);
    const ChatFormat format = load_format(name);
    CHECK(format.description().ends_with(", " + formats));
    check_round_trips(format, writes);
  }
}

TEST_CASE("each real template is recognized, and its replies parse back to themselves") {
  const std::filesystem::path folder = ORIEL_REAL_TEMPLATES;
  if (!std::filesystem::exists(folder)) {
    WARN("skipped: there is no " << folder);
    return;
  }
  for (const auto& [name, formats, writes] : std::vector<Known>{
           {"gemma-2", "plain tool calls, no reasoning", kTextWithCalls | kManyCalls},
           {"gemma-3", "plain tool calls, no reasoning", kTextWithCalls | kManyCalls},
           {"gemma-4", "gemma4 tool calls, gemma4 reasoning", kReasoning | kManyCalls},
           {"gpt-oss", "harmony tool calls, harmony reasoning", kReasoning | kTextWithCalls},
           {"granite-3.3", "granite tool calls, granite reasoning", kTextWithCalls | kManyCalls},
           {"hermes-3", "hermes tool calls, no reasoning", kManyCalls},
           {"llama-3.1", "llama3 tool calls, no reasoning", kLeast},
           {"llama-3.2", "llama3 tool calls, no reasoning", kLeast},
           {"ministral-3", "mistral tool calls, mistral reasoning", kAll},
           {"mistral-nemo", "mistral_list tool calls, no reasoning", kManyCalls},
           {"qwen2.5", "hermes tool calls, no reasoning", kTextWithCalls | kManyCalls},
           {"qwen3", "hermes tool calls, think reasoning", kAll},
           {"qwen3-coder", "qwen_xml tool calls, no reasoning", kTextWithCalls | kManyCalls},
           {"qwen3.5", "qwen_xml tool calls, think reasoning", kAll},
           {"smollm3", "plain tool calls, think reasoning", kTextWithCalls | kManyCalls}}) {
    INFO(name);
    std::ostringstream source;
    source << std::ifstream(folder / (name + ".jinja")).rdbuf();
    const ChatFormat format = load_chat(source.str());
    CHECK(format.description().ends_with(", " + formats));
    check_round_trips(format, writes);
  }
}

TEST_CASE("options override the template, under other servers' names too") {
  const auto chosen = [](std::string_view format, const char* tools, const char* reasoning) {
    return load_chat(small_template(format),
                     {.tool_call_parser = tools, .reasoning_parser = reasoning})
        .description();
  };
  CHECK(chosen("hermes", "qwen3_coder", "none").ends_with("qwen_xml tool calls, no reasoning"));
  CHECK(chosen("llama3", "none", "deepseek_r1").ends_with("no tool calls, think reasoning"));
  CHECK(
      chosen("mistral_list", "mistral", "auto").ends_with("mistral_list tool calls, no reasoning"));
  CHECK(chosen("hermes", "harmony", "auto").ends_with("harmony tool calls, harmony reasoning"));
  CHECK(load_chat("{% if %}", {.tool_call_parser = "auto"}).description().starts_with("no usable"));
  CHECK(load_chat("", {.tool_call_parser = "none"}, "gpt_oss").description() ==
        "harmony prompts, no tool calls, harmony reasoning");
  CHECK(error_of([&] { chosen("hermes", "hermez", "auto"); }) ==
        "--tool-call-parser: there is no format 'hermez'; use auto, harmony, gemma4, qwen_xml, "
        "hermes, mistral, mistral_list, llama3, granite, plain, none");
  CHECK(error_of([&] { chosen("hermes", "harmony", "think"); }).ends_with("a format for both"));
}

TEST_CASE("a checkpoint with no template loads, and refuses chats") {
  const ChatFormat format = load_chat("");
  CHECK(error_of([&] { (void)format.prepare(question(), {}); }).ends_with("--chat-template FILE"));
}

TEST_CASE("a model with no format of its own is told of the tools") {
  const ChatPrompt prompt = load_format("plain").render(question());
  const std::string text = small_vocabulary().tokenizer().decode(prompt.tokens, false);
  CHECK(text.starts_with("<|im_start|>system\nYou can call these tools:\n{\"name\": \"weather\""));
}

}  // namespace
}  // namespace oriel::test
