// The ways in which models write tool calls and reasoning. A tool format is one file in this folder
// and one line in table.cpp.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/chat/conversation.h"
#include "text/chat/reply/call_reader.h"
#include "text/chat/reply/marked_reply.h"
#include "text/chat/reply/plan.h"
#include "text/chat/reply/symbol_parser.h"
#include "text/grammar/rule.h"

namespace oriel::reply {

// Whether a chat template's source shows the format.
using Recognizer = bool (*)(std::string_view source);

struct ToolFormat {
  std::vector<std::string_view> names;  // Ours, and then those that other servers use.
  Recognizer recognizes = nullptr;

  std::vector<std::string_view> openers;  // The markers that begin calls.
  std::string_view bare_opener;  // A character that may begin one, at the start of the content.
  std::vector<std::string_view> inner_markers;
  std::vector<std::string_view> stop_tokens;  // Those that a checkpoint may fail to list.
  std::string_view ends_name;  // If a tool's name has no quotes, the characters that end it.

  // A reader sees a bare opener, but not a marker.
  std::unique_ptr<CallReader> (*read_calls)(const Plan&, std::string_view opener) = nullptr;
  Rule (*calls_rule)(const Plan&) = nullptr;  // One call or more, from the first marker on.

  bool untyped_values = false;  // It needs each tool's `parameters`.
  bool one_call = false;        // The reply ends with its first call.
  bool always_guided = false;   // The model was not trained on it, so a grammar holds every call.
  // Tells the model what its template does not.
  void (*rewrite)(Conversation&) = nullptr;
  // If the template shows no calls, earlier ones are written as this and a JSON list.
  std::string_view list_marker;

  // For a format that shapes the whole reply, reasoning included.
  void (*start)(std::string_view opening, const Message* continued, Plan&) = start_marked_reply;
  std::unique_ptr<ReplyReader> (*read_reply)(const Plan&) = read_marked_reply;
  Rule (*reply_rule)(const Plan&) = marked_reply_rule;
};

struct ReasoningFormat {
  std::vector<std::string_view> names;
  Recognizer recognizes = nullptr;

  std::string_view open;
  std::string_view label;  // What follows the opening marker.
  std::string_view close;
  bool reopens = false;  // Whether it may begin anywhere, and not only at the reply's start.
  std::vector<std::string_view> wrappers;  // Markers around the answer, which are dropped.
};

ToolFormat gemma4_format();
ToolFormat granite_format();
ToolFormat harmony_format();
ToolFormat hermes_format();
ToolFormat llama3_format();
ToolFormat mistral_format();
ToolFormat mistral_list_format();
ToolFormat plain_format();
ToolFormat qwen_xml_format();

// The format called `name`, or else the template's. Both throw Error for an unknown name.
const ToolFormat& choose_tool_format(const std::optional<std::string>& name,
                                     std::string_view source);
const ReasoningFormat& choose_reasoning_format(const std::optional<std::string>& name,
                                               std::string_view source);

}  // namespace oriel::reply
