#include "text/chat/formats/call_syntax.h"

#include "config/trimmed.h"

namespace oriel::reply {

std::string_view opener_of(std::string_view first) {
  first = trimmed(first);
  if (const std::size_t tag = tag_size(first); tag > 0) return first.substr(0, tag);
  if (is_bare(first.substr(0, 1))) return first.substr(0, 1);
  return trimmed(first.substr(0, first.find_first_of(std::string{'{', kAnyId})));
}

std::vector<std::string_view> end_tags(const CallSyntax& syntax) {
  return tags_in(syntax.last.front());
}

std::string name_endings(const CallSyntax& syntax) {
  if (!syntax.name_key.empty()) return {};
  std::string endings = " \t\r\n{}[]<>\"";
  if (syntax.arguments != CallSyntax::Arguments::kJson) endings += "(),";
  for (const std::string& spelling : syntax.after_name) endings += trimmed(spelling).substr(0, 1);
  return endings;
}

}  // namespace oriel::reply
