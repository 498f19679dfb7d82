// For a model with no format of its own. The system message describes the tools and asks for
// Hermes calls, which is also how the renderer shows earlier calls, and a grammar does the rest.
#include "text/chat/formats/format.h"
#include "text/json_string.h"

namespace oriel::reply {
namespace {

void describe_tools(Conversation& conversation) {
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
  text +=
      "\nTo call one, write:\n"
      "<tool_call>\n"
      R"({"name": "the tool's name", "arguments": {"a parameter": "its value"}})"
      "\n</tool_call>\n"
      "Its result comes back in <tool_response>. If you need no tool, just answer.";
  conversation.tools.clear();

  std::vector<Message>& messages = conversation.messages;
  if (messages.empty() || !is_instruction(messages[0])) {
    messages.insert(messages.begin(), {.role = Role::kSystem});
  }
  if (!messages[0].content.empty()) messages[0].content += "\n\n";
  messages[0].content += text;
}

}  // namespace

ToolFormat plain_format() {
  ToolFormat format = hermes_format();
  format.names = {"plain"};
  format.recognizes = [](std::string_view) { return true; };
  format.always_guided = true;
  format.rewrite = describe_tools;
  return format;
}

}  // namespace oriel::reply
