#include <algorithm>

#include "config/error.h"
#include "text/chat/formats/format.h"

namespace oriel::reply {
namespace {

// In both tables, the first that recognizes a template is taken.
const std::vector<ToolFormat>& tool_formats() {
  static const std::vector<ToolFormat> formats{
      harmony_format(),       //
      gemma4_format(),        //
      qwen_xml_format(),      //
      hermes_format(),        //
      mistral_format(),       //
      mistral_list_format(),  //
      llama3_format(),        //
      granite_format(),       //
      plain_format(),         //
      {.names = {"none"}},
  };
  return formats;
}

const std::vector<ReasoningFormat>& reasoning_formats() {
  static const std::vector<ReasoningFormat> formats{
      {.names = {"harmony", "openai_gptoss", "gpt-oss"}, .recognizes = harmony_format().recognizes},
      {.names = {"gemma4"},
       .recognizes = [](std::string_view source) { return holds(source, "<|channel>"); },
       .open = "<|channel>",
       .label = "thought",
       .close = "<channel|>",
       .reopens = true},
      {.names = {"mistral"},
       .recognizes = [](std::string_view source) { return holds(source, "[THINK]"); },
       .open = "[THINK]",
       .close = "[/THINK]",
       .reopens = true},
      {.names = {"granite"},
       .recognizes =
           [](std::string_view source) {
             return holds(source, "</think>") && holds(source, "<response></response>");
           },
       .open = "<think>",
       .close = "</think>",
       .wrappers = {"<response>", "</response>"}},
      {.names = {"think", "qwen3", "qwen3-thinking", "deepseek_r1", "deepseek-r1"},
       .recognizes =
           [](std::string_view source) {
             return holds(source, "<think>") || holds(source, "</think>");
           },
       .open = "<think>",
       .close = "</think>"},
      {.names = {"none"}, .recognizes = [](std::string_view) { return true; }},
  };
  return formats;
}

// Where formats share a name, the template decides among them.
template <typename Format>
const Format& choose(const std::vector<Format>& formats, const std::optional<std::string>& name,
                     std::string_view source, std::string_view option) {
  const Format* named = nullptr;
  for (const Format& format : formats) {
    if (name && std::ranges::count(format.names, *name) == 0) continue;
    if (format.recognizes != nullptr && format.recognizes(source)) return format;
    if (named == nullptr) named = &format;
  }
  if (named != nullptr) return *named;
  std::string message = std::string(option) + ": there is no format '" + *name + "'; use auto";
  for (const Format& format : formats) message.append(", ").append(format.names.front());
  throw Error(message);
}

}  // namespace

const ToolFormat& choose_tool_format(const std::optional<std::string>& name,
                                     std::string_view source) {
  return choose(tool_formats(), name, source, "--tool-call-parser");
}

const ReasoningFormat& choose_reasoning_format(const std::optional<std::string>& name,
                                               std::string_view source) {
  return choose(reasoning_formats(), name, source, "--reasoning-parser");
}

}  // namespace oriel::reply
