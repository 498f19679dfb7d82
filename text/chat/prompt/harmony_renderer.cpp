#include "text/chat/prompt/harmony_renderer.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "config/error.h"
#include "text/chat/prompt/fitting.h"
#include "text/chat/prompt/harmony_tools.h"
#include "text/chat/prompt/prompt_date.h"
#include "text/chat/prompt/template_variables.h"

namespace oriel {
namespace {

struct HarmonyMarkers {
  explicit HarmonyMarkers(const Tokenizer& tokenizer) {
    const auto added = tokenizer.added_tokens();
    const auto find = [&](std::string_view spelling) {
      for (const auto& [token, known] : added) {
        if (known == spelling) return token;
      }
      throw Error("harmony needs the token " + std::string(spelling) +
                  ", which the tokenizer lacks");
    };
    start = find("<|start|>");
    channel = find("<|channel|>");
    constrain = find("<|constrain|>");
    message = find("<|message|>");
    end = find("<|end|>");
    call = find("<|call|>");
    all_added.resize(tokenizer.size());
    for (const auto& entry : added) all_added[raw(entry.first)] = true;
  }

  Token start, channel, constrain, message, end, call;
  std::vector<bool> all_added;  // No text is ever one of these.
};

std::string system_text(const Conversation& conversation, const std::tm& now) {
  const jinja::Value arguments =
      client_object(conversation.template_arguments, "chat_template_kwargs");
  const auto argument = [&](std::string_view name, std::string_view otherwise) {
    const jinja::Value* given = arguments.entries().find(name);
    return std::string(given != nullptr && given->is(jinja::Kind::kString) ? given->bytes()
                                                                           : otherwise);
  };
  std::string effort =
      argument("reasoning_effort", conversation.reasoning_effort.value_or("medium"));
  if (effort == "none" || effort == "minimal") effort = "low";
  if (effort == "xhigh") effort = "high";
  if (effort != "low" && effort != "medium" && effort != "high") {
    jinja::fail({"reasoning_effort must be low, medium or high, not '", effort, "'"});
  }
  std::array<char, 32> day{};
  std::strftime(day.data(), day.size(), "%Y-%m-%d", &now);
  return argument("model_identity", "You are ChatGPT, a large language model trained by OpenAI.") +
         "\nKnowledge cutoff: 2024-06\nCurrent date: " + day.data() + "\n\nReasoning: " + effort +
         "\n\n# Valid channels: analysis, commentary, final. Channel must be included for every "
         "message." +
         (conversation.tools.empty()
              ? ""
              : "\nCalls to these tools must go to the commentary channel: 'functions'.");
}

std::string developer_text(std::span<const Message> instructions, std::span<const Tool> tools) {
  std::string text;
  for (const Message& message : instructions) {
    if (message.content.empty()) continue;
    text += text.empty() ? "# Instructions\n\n" : "\n\n";
    text += message.content;
  }
  if (!text.empty() && !tools.empty()) text += "\n\n";
  return tools.empty() ? text : text + harmony_tools(tools);
}

// Each field of a header, and each body, is encoded by itself.
class HarmonyWriter {
 public:
  HarmonyWriter(const Tokenizer& tokenizer, const HarmonyMarkers& markers)
      : tokenizer_(tokenizer), markers_(markers) {}

  ChatPrompt write(const Conversation& conversation, const std::tm& now) {
    limit_ = conversation.limit;
    std::vector<Message> messages = conversation.messages;
    name_results(messages);
    const auto first = std::find_if_not(messages.begin(), messages.end(), is_instruction);
    plain("system", system_text(conversation, now));
    mark_boundary();
    const std::string developer = developer_text({messages.begin(), first}, conversation.tools);
    if (!developer.empty()) plain("developer", developer);

    const bool continues = conversation.ending == Conversation::Ending::kContinue;
    auto open_turn = first;  // Turns that ended in an answer lose their reasoning.
    for (auto at = first; at != messages.end(); ++at) {
      const bool is_open = continues && at + 1 == messages.end();
      if (at->role == Role::kAssistant && at->tool_calls.empty() && !is_open) open_turn = at + 1;
    }
    for (auto at = first; at != messages.end(); ++at) {
      mark_boundary();
      if (at < open_turn) at->reasoning.clear();
      message(*at, continues && at + 1 == messages.end());
    }
    finish(conversation);
    return std::move(prompt_);
  }

 private:
  void put(Token token) { prompt_.tokens.push_back(token); }
  void put(std::string_view text) {
    const Guard whole{0, text.size()};
    limit_.earlier_tokens = prompt_.tokens.size();
    const auto tokens =
        tokenizer_.encode_guarded(text, {&whole, 1}, markers_.all_added, {}, limit_);
    prompt_.tokens.insert(prompt_.tokens.end(), tokens.begin(), tokens.end());
  }
  template <typename... Parts>
  void put_all(const Parts&... parts) {
    (put(parts), ...);
  }

  void mark_boundary() {
    const auto position = static_cast<Position>(prompt_.tokens.size());
    if (prompt_.boundaries.empty() || prompt_.boundaries.back() < position) {
      prompt_.boundaries.push_back(position);
    }
  }

  void plain(std::string_view role, std::string_view body) {
    put_all(markers_.start, role, markers_.message, body, markers_.end);
  }

  void on_channel(std::string_view channel, std::string_view body) {
    put_all(markers_.start, "assistant", markers_.channel, channel, markers_.message, body,
            markers_.end);
  }

  void message(const Message& given, bool is_open) {
    if (is_instruction(given)) {
      if (!given.content.empty()) plain("developer", developer_text({&given, 1}, {}));
    } else if (given.role == Role::kUser) {
      put_all(markers_.start, "user", given.name.empty() ? "" : ":" + given.name, markers_.message,
              given.content, markers_.end);
    } else if (given.role == Role::kTool) {
      put_all(markers_.start, "functions." + given.name, " to=assistant", markers_.channel,
              "commentary", markers_.message, given.content, markers_.end);
    } else {
      assistant(given, is_open);
    }
  }

  void assistant(const Message& given, bool is_open) {
    if (!given.reasoning.empty()) on_channel("analysis", given.reasoning);
    if (given.tool_calls.empty()) {
      const bool still_thinks = is_open && given.content.empty() && !given.reasoning.empty();
      if (!still_thinks) on_channel("final", given.content);
    } else if (!given.content.empty()) {
      on_channel("commentary", given.content);
    }
    for (const ToolCall& call : given.tool_calls) {
      put_all(markers_.start, "assistant", " to=functions." + call.name, markers_.channel,
              "commentary", " ", markers_.constrain, "json", markers_.message,
              call.arguments.empty() ? "{}" : call.arguments, markers_.call);
    }
  }

  void finish(const Conversation& conversation) {
    if (conversation.ending == Conversation::Ending::kClosed) return;
    if (conversation.ending == Conversation::Ending::kContinue) {
      if (!conversation.messages.back().tool_calls.empty()) {
        throw Error("a message with tool calls cannot be continued");
      }
      prompt_.tokens.pop_back();
      if (conversation.messages.back().role != Role::kAssistant) return;
    } else {
      mark_boundary();
      put_all(markers_.start, "assistant");
    }
    prompt_.opening =
        tokenizer_.decode(std::span(prompt_.tokens).subspan(prompt_.boundaries.back()), false);
  }

  const Tokenizer& tokenizer_;
  const HarmonyMarkers& markers_;
  TextLimit limit_;
  ChatPrompt prompt_;
};

}  // namespace

struct HarmonyRenderer::Parts {
  const Tokenizer& tokenizer;
  HarmonyMarkers markers;
  PromptDate date;
};

HarmonyRenderer::HarmonyRenderer(const Tokenizer& tokenizer, const std::optional<std::string>& date)
    : parts_(std::make_unique<const Parts>(
          Parts{tokenizer, HarmonyMarkers(tokenizer), PromptDate(date)})) {}

HarmonyRenderer::~HarmonyRenderer() = default;

ChatPrompt HarmonyRenderer::render(const Conversation& conversation) const {
  if (conversation.messages.empty()) throw Error("a chat needs at least one message");
  const jinja::Metering metering(jinja::kMaxSteps);  // For reading the client's JSON.
  ChatPrompt prompt =
      HarmonyWriter(parts_->tokenizer, parts_->markers).write(conversation, parts_->date.now());
  std::erase_if(prompt.boundaries,
                [&](Position place) { return place >= std::ssize(prompt.tokens); });
  return prompt;
}

}  // namespace oriel
