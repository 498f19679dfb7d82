#include "text/chat/formats/samples.h"

#include <algorithm>
#include <utility>

#include "config/error.h"
#include "text/jinja/strings.h"

namespace oriel::reply {
namespace {

constexpr std::string_view kSampleQuestion = "ZQuestion";

constexpr const char* kSampleParameters = R"({"type": "object", "properties": {
    "ZKeyA": {"type": "string", "description": "A."},
    "ZKeyB": {"type": "string", "description": "B."},
    "ZKeyC": {"type": "integer", "description": "C."},
    "ZKeyD": {"type": "boolean", "description": "D."},
    "ZKeyE": {"type": "array", "items": {"type": "string"}, "description": "E."},
    "ZKeyF": {"type": "object", "description": "F."}}, "required": []})";

// The size of the tag, the word or else the character that begins `text`.
std::size_t piece_size(std::string_view text) {
  if (const std::size_t tag = tag_size(text); tag > 0) return tag;
  const std::size_t word = std::ranges::find_if_not(text, jinja::is_alphanumeric) - text.begin();
  return word > 0 ? word : utf8::measure_char(text).length;
}

}  // namespace

Samples::Samples(const TemplateRenderer& renderer)
    : renderer_(renderer),
      tools_{Tool{"ZFirst", "One.", kSampleParameters}, Tool{"ZSecond", "Two.", kSampleParameters}},
      prompt_(after_question(std::nullopt)),
      answered_(after_question(Message{.content = std::string(kSampleAnswer)})) {}

std::string Samples::after_question(std::optional<Message> reply) const {
  Conversation conversation{.messages = {Message{.content = std::string(kSampleQuestion)}},
                            .tools = renderer_.abilities().tools ? tools_ : std::vector<Tool>(),
                            .template_arguments = R"({"enable_thinking": true})"};
  if (reply) {
    reply->role = Role::kAssistant;
    conversation.messages.push_back(*std::move(reply));
    conversation.ending = Conversation::Ending::kClosed;
  }
  try {
    const std::string text = renderer_.text(conversation);
    const std::size_t at = text.rfind(kSampleQuestion);
    return at == std::string::npos ? "" : text.substr(at + kSampleQuestion.size());
  } catch (const Error&) {
    return "";
  }
}

std::string_view Samples::without_header(std::string_view rendered) const {
  return rendered.substr(
      std::max(shared_start(rendered, prompt_), shared_start(rendered, answered_)));
}

std::string_view Samples::turn_end() const {
  const std::size_t at = answered_.find(kSampleAnswer);
  if (at == std::string::npos) return {};
  return std::string_view(answered_).substr(at + kSampleAnswer.size());
}

std::size_t shared_start(std::string_view one, std::string_view other) {
  std::size_t at = 0;
  while (at < one.size() && at < other.size()) {
    const std::size_t size = piece_size(one.substr(at));
    if (one.substr(at, size) != other.substr(at, piece_size(other.substr(at)))) break;
    at += size;
  }
  return at;
}

}  // namespace oriel::reply
