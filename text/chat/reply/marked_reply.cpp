#include "text/chat/reply/marked_reply.h"

#include <algorithm>
#include <string>
#include <utility>

#include "text/chat/formats/format.h"
#include "text/chat/reply/rules.h"
#include "text/json_string.h"

namespace oriel::reply {
namespace {

class MarkedReply final : public ReplyReader {
 public:
  explicit MarkedReply(const Plan& plan)
      : plan_(plan),
        thinking_(*plan.reasoning_format),
        in_reasoning_(plan.start == Plan::Start::kInReasoning),
        may_reason_(plan.start == Plan::Start::kFresh) {}

  [[nodiscard]] Markers markers() const override {
    Markers markers{thinking_.wrappers};
    std::vector<std::string_view>& all = markers.spellings;
    if (!thinking_.open.empty()) all.insert(all.end(), {thinking_.open, thinking_.close});
    if (!plan_.tools.empty()) {
      const ToolFormat& format = *plan_.tool_format;
      all.insert(all.end(), format.openers.begin(), format.openers.end());
      all.insert(all.end(), format.inner_markers.begin(), format.inner_markers.end());
    }
    return markers;
  }

  void read(Symbol symbol, Output& out) override {
    if (in_reasoning_) {
      read_reasoning(symbol, out);
    } else if (!call_ || !read_call(symbol, out)) {
      read_content(symbol, out);
    }
  }

  void finish(bool cut_off, Output& out) override {
    if (!cut_off) release_label(out);
    if (!call_) return;
    Calls calls(out, unspent_);
    call_->end(cut_off ? Ending::kCutOff : Ending::kStopped, calls);
    leave_call(out);
  }

  [[nodiscard]] bool in_reasoning() const override { return in_reasoning_; }

 private:
  void read_reasoning(Symbol symbol, Output& out) {
    if (!label_.empty() && label_.starts_with(symbol.text)) {
      label_.remove_prefix(symbol.text.size());
      return;
    }
    release_label(out);
    if (symbol.is(thinking_.close)) {
      in_reasoning_ = false;
      out.end_reasoning();
      out.end_content();
    } else if (!symbol.is(thinking_.open) || !(std::exchange(at_start_, false) || hidden(symbol))) {
      at_start_ &= symbol.is_space();
      out.reasoning(symbol.text);
    }
  }

  // What began like the label and was not, is reasoning.
  void release_label(Output& out) {
    if (label_.empty()) return;
    out.reasoning(thinking_.label.substr(0, thinking_.label.size() - label_.size()));
    label_ = {};
  }

  // Whether the call took the symbol.
  bool read_call(Symbol symbol, Output& out) {
    Calls calls(out, unspent_);
    unspent_ += symbol.text;
    const Step step = call_->read(symbol, calls);
    if (step == Step::kRefused) {
      if (!unspent_.empty()) unspent_.resize(unspent_.size() - symbol.text.size());
      call_->end(Ending::kRefused, calls);
    }
    if (step != Step::kMore) leave_call(out);
    return step != Step::kRefused;
  }

  void leave_call(Output& out) {
    call_.reset();
    out.content(std::exchange(unspent_, {}));
  }

  void read_content(Symbol symbol, Output& out) {
    // A string in an answer that follows a schema may hold anything.
    const bool verbatim = plan_.content_schema && out.has_content();
    if (verbatim || !read_markup(symbol, out)) out.content(symbol.text);
  }

  bool read_markup(Symbol symbol, Output& out) {
    if (symbol.is(thinking_.open) && (thinking_.reopens || (may_reason_ && !out.has_content()))) {
      may_reason_ = false;
      in_reasoning_ = true;
      label_ = thinking_.label;
      out.end_content();
      out.end_reasoning();
      return true;
    }
    if (symbol.is_marker() && std::ranges::count(thinking_.wrappers, symbol.text) > 0) {
      out.end_content();
      return true;
    }
    if (symbol.is(thinking_.open) || symbol.is(thinking_.close)) return hidden(symbol);
    if (plan_.tools.empty()) return false;

    const ToolFormat& format = *plan_.tool_format;
    const bool opens = symbol.is_marker() ? std::ranges::count(format.openers, symbol.text) > 0
                                          : symbol.is(format.bare_opener) && !out.has_content();
    if (!opens) return false;
    may_reason_ = false;
    call_ = format.read_calls(plan_, symbol.text);
    unspent_ = symbol.text;
    if (!symbol.is_marker()) {
      Calls calls(out, unspent_);
      call_->read(symbol, calls);
    }
    return true;
  }

  [[nodiscard]] bool hidden(Symbol symbol) const {
    return symbol.special && plan_.skip_special_tokens;
  }

  const Plan& plan_;
  const ReasoningFormat& thinking_;
  bool in_reasoning_;
  bool may_reason_;
  bool at_start_ = true;    // Of the reasoning, where a model may repeat the prompt's marker.
  std::string_view label_;  // What is still to come of it.
  std::unique_ptr<CallReader> call_;
  std::string unspent_;
};

Rule answer_rule(const Plan& plan, bool may_reason) {
  const ToolFormat& format = *plan.tool_format;
  if (plan.must_call) return format.calls_rule(plan);
  if (plan.content_schema) {
    if (plan.tools.empty()) return content_rule(plan);
    return one_of({content_rule(plan), format.calls_rule(plan)});
  }

  std::vector<std::string> excluded(format.openers.begin(), format.openers.end());
  if (may_reason) excluded.emplace_back(plan.reasoning_format->open);
  if (format.bare_opener.empty() || plan.continues_text) {
    return all_of({free_text(std::move(excluded)), maybe(format.calls_rule(plan))});
  }
  // Only how the reply begins tells a call from text.
  const std::string pattern = std::string("^[^\\s").append(format.bare_opener).append("]");
  const Rule text{.kind = Rule::Kind::kBareString,
                  .text = R"({"type":"string","pattern":)" + json_quoted(pattern) + "}",
                  .excluded = std::move(excluded)};
  return maybe(one_of({text, format.calls_rule(plan)}));
}

}  // namespace

void start_marked_reply(std::string_view opening, const Message* continued, Plan& plan) {
  const ReasoningFormat& thinking = *plan.reasoning_format;
  const std::string_view content = continued != nullptr ? trimmed(continued->content) : "";
  // A marker in the middle of the client's text opens nothing, as it would not in a reply.
  if (!content.empty() && (thinking.open.empty() || !content.starts_with(thinking.open))) {
    plan.start = Plan::Start::kInAnswer;
    plan.continues_text = true;
    return;
  }
  const std::size_t open = opening.rfind(thinking.open);
  if (thinking.open.empty() || open == std::string_view::npos) return;

  std::string_view rest = opening.substr(open + thinking.open.size());
  if (const std::size_t close = rest.find(thinking.close); close != std::string_view::npos) {
    plan.start = Plan::Start::kInAnswer;
    rest.remove_prefix(close + thinking.close.size());
    if (continued == nullptr) return;
  } else {
    plan.start = Plan::Start::kInReasoning;
    if (rest.starts_with(thinking.label)) rest.remove_prefix(thinking.label.size());
  }
  plan.continues_text = !trimmed(rest).empty();
}

std::unique_ptr<ReplyReader> read_marked_reply(const Plan& plan) {
  return std::make_unique<MarkedReply>(plan);
}

Rule marked_reply_rule(const Plan& plan) {
  const ReasoningFormat& thinking = *plan.reasoning_format;
  if (thinking.open.empty()) return answer_rule(plan, false);
  Rule answer = answer_rule(plan, thinking.reopens || plan.start == Plan::Start::kFresh);
  if (plan.start == Plan::Start::kInAnswer) return answer;

  Rule reasoning = all_of({free_text({std::string(thinking.close)}), marker(plan, thinking.close),
                           plan.has_pattern() ? Rule{} : some_space()});
  if (plan.start == Plan::Start::kFresh) {
    reasoning = maybe(all_of({marker(plan, thinking.open), reasoning}));
  }
  return all_of({reasoning, answer});
}

}  // namespace oriel::reply
