// The part of a network that reads a text of a client's regex or grammar.
//
// Whatever is regular becomes one automaton if it can, since masks inside one are found in bulk.
// The rest becomes a procedure for each rule.
#pragma once

#include "text/grammar/network_builder.h"
#include "text/grammar/rule.h"

namespace oriel::grammar {

// `rule` is a kRegex or a kGrammar, and `following` holds each byte that may come after its text.
// Throws Error if no text matches.
NodeId build_text(const Rule& rule, NodeId next, const ByteSet& following, NetworkBuilder& builder,
                  Budget& budget);

}  // namespace oriel::grammar
