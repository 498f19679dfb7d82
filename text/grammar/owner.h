// Whose request a grammar is compiled for.
#pragma once

#include <string>

namespace oriel {

struct GrammarOwner {
  int tenant = 0;    // Tenants share the compiler's time and memory fairly.
  std::string salt;  // A grammar is found again only under the salt that it was compiled with.
};

}  // namespace oriel
