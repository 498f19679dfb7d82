// The part of a network that reads a text of a client's regex or grammar.
//
// Whatever is regular becomes one automaton if it can, since masks inside one are found in bulk.
// The rest becomes a procedure for each rule.
#pragma once

#include "text/grammar/network_builder.h"

namespace oriel::grammar {

// `following` holds each byte that may come after the text. Both throw Error if no text matches.
NodeId build_regex(std::string_view pattern, NodeId next, const ByteSet& following,
                   NetworkBuilder& builder, Budget& budget);
NodeId build_grammar(std::string_view source, NodeId next, const ByteSet& following,
                     NetworkBuilder& builder, Budget& budget);

}  // namespace oriel::grammar
