// The two ways in which Oriel fails: on bad input or surroundings, and on its own broken invariant.
#pragma once

#include <stdexcept>
#include <string>

namespace oriel {

// A failure that the user can act on. The message is one line: what was wrong, with which value,
// and what to do about it.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A fault in Oriel itself.
class BrokenInvariant : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

// Checks an invariant in every build.
inline void expect(bool holds, const char* invariant) {
  if (!holds) [[unlikely]]
    throw BrokenInvariant(std::string("broken invariant: ") + invariant);
}

}  // namespace oriel
