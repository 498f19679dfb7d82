// A file of PTX. Its kernels are found at once, but decoded only when they are asked for.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tests/ptx/kernel.h"

namespace oriel::ptx {

// A kernel's name as C++ writes it. Its mangled name differs from one compilation to the next.
std::string demangled(const std::string& name);

class Module {
 public:
  // `file` is for messages.
  Module(std::string text, std::string file);

  [[nodiscard]] bool has_kernel(const std::string& name) const { return entries_.contains(name); }
  // Throws Error, with the line, at anything that the interpreter does not know.
  [[nodiscard]] Kernel decode(const std::string& name) const;

 private:
  std::string text_;
  std::string file_;
  int target_ = 0;
  std::vector<std::string> dynamic_shared_names_;
  std::map<std::string, std::size_t> entries_;  // Where each starts in the text, by demangled name.
};

}  // namespace oriel::ptx
