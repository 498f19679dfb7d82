// How a tool format reads calls. A call is committed once its name is known and its arguments have
// begun. Until then all that was read can still come back as text. If it goes wrong after that, its
// arguments are left open, so that no client takes a part of them for the whole.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "text/chat/reply/json_reader.h"
#include "text/chat/reply/output.h"
#include "text/chat/reply/symbol.h"

namespace oriel::reply {

inline constexpr std::size_t kLongestToolName = 256;
inline constexpr std::string_view kEndsBareName = " \t\r\n{}[]<>\"";

// Takes a reader's calls, and keeps the text that no call has yet accounted for.
class Calls {
 public:
  Calls(Output& out, std::string& unspent) : out_(out), unspent_(unspent) {}

  void commit(std::string_view name) {
    out_.begin_call(name);
    spend();
  }
  void arguments(std::string_view json) {
    out_.arguments(json);
    if (!json.empty()) spend();
  }
  // Adds to the arguments what stands for no text, such as a missing brace.
  void mend(std::string_view json) { out_.arguments(json); }
  // All that was read so far was markup.
  void spend() { unspent_.clear(); }
  // The same, but for its end, which is `text`.
  void spend_all_but(std::string_view text) { unspent_ = text; }

 private:
  Output& out_;
  std::string& unspent_;
};

enum class Ending { kRefused, kStopped, kCutOff };

class CallReader {
 public:
  virtual ~CallReader() = default;

  // Sees the symbols after the marker that opened it. Text that is unspent when it ends is content.
  virtual Step read(Symbol symbol, Calls& calls) = 0;
  // Ends a reader that has not returned kDone.
  virtual void end(Ending ending, Calls& calls) = 0;
};

// A committed call's arguments, streamed. Their last brace waits for `confirm`: after a quote that
// the model forgot to escape, it may be a brace in the middle of a string.
class StreamedArguments {
 public:
  Step read(Symbol symbol, Calls& calls) {
    std::string json;
    const Step step = reader_.read(symbol, json);
    holds_brace_ = step == Step::kDone;
    if (holds_brace_) json.pop_back();
    calls.arguments(json);
    if (holds_brace_) calls.spend_all_but("}");
    return step;
  }

  // What has followed the arguments is as the format has it.
  void confirm(Calls& calls) {
    if (std::exchange(holds_brace_, false)) calls.arguments("}");
  }

  void end(Ending ending, Calls& calls) {
    if (ending == Ending::kRefused) return;
    std::string json;
    reader_.cut_off(json);
    calls.mend(json);
    confirm(calls);
    calls.spend();
  }

 private:
  JsonReader reader_;
  bool holds_brace_ = false;
};

// Whether a tool's name, as far as it has come, may go on with `symbol`.
inline bool continues_name(std::string_view name, Symbol symbol) {
  return name.size() < kLongestToolName && !symbol.is_marker() && !symbol.is_one_of(kEndsBareName);
}

}  // namespace oriel::reply
