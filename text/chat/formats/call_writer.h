// Writes calls in a syntax, for the prompt of a template that cannot.
#pragma once

#include <span>

#include "text/chat/conversation.h"
#include "text/chat/formats/call_syntax.h"
#include "text/jinja/text.h"

namespace oriel::reply {

// Appends to `out`, which holds the message's text. Names and arguments get `origin`.
void write_calls(const CallSyntax& syntax, std::span<const ToolCall> calls, jinja::Origin origin,
                 jinja::Text& out);

}  // namespace oriel::reply
