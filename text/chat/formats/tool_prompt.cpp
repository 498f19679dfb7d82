// Small models are sensitive to this wording, so run tools/bench/tool_loops.py after changing it.
#include "text/chat/formats/tool_prompt.h"

#include <string>
#include <utility>

#include "text/chat/formats/call_writer.h"
#include "text/chat/prompt/fitting.h"
#include "text/json_string.h"

namespace oriel::reply {

void describe_tools(const CallSyntax& syntax, Conversation& conversation) {
  if (conversation.tools.empty()) return;
  std::string text = "You can call these tools:\n";
  for (const Tool& tool : conversation.tools) {
    text.append(R"({"name": )").append(json_quoted(tool.name));
    if (!tool.description.empty()) {
      text.append(R"(, "description": )").append(json_quoted(tool.description));
    }
    if (!tool.parameters.empty()) text.append(R"(, "parameters": )").append(tool.parameters);
    text += "}\n";
  }
  const ToolCall example{.name = "tool_name", .arguments = R"({"parameter": "value"})"};
  jinja::Text call;
  write_calls(syntax, {&example, 1}, jinja::kFromTemplate, call);
  // It names no tag for results, because a model copies that tag in place of calling.
  text.append("\nTo call one, write:\n").append(call.bytes());
  text += "\nIf you need no tool, just answer.";
  conversation.tools.clear();

  std::vector<Message>& messages = conversation.messages;
  if (messages.empty() || !is_instruction(messages[0])) {
    messages.insert(messages.begin(), {.role = Role::kSystem});
  }
  if (!messages[0].content.empty()) messages[0].content += "\n\n";
  messages[0].content += text;
}

void reword_results(std::vector<Message>& messages) {
  name_results(messages);
  std::vector<Message> reworded;
  std::string results;
  for (std::size_t at = 0; at < messages.size(); ++at) {
    Message& message = messages[at];
    if (message.role != Role::kTool) {
      reworded.push_back(std::move(message));
      continue;
    }
    results += "The tool " + message.name + " returned: " + message.content + "\n\n";
    if (at + 1 < messages.size() && messages[at + 1].role == Role::kTool) continue;
    results += "If my question needs no other tool, answer it in plain words.";
    reworded.push_back({.role = Role::kUser, .content = std::exchange(results, {})});
  }
  messages = std::move(reworded);
}

}  // namespace oriel::reply
