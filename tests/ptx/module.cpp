#include "tests/ptx/module.h"

#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <utility>

#include "tests/ptx/decoder.h"
#include "tests/ptx/tokens.h"

namespace oriel::ptx {

std::string demangled(const std::string& name) {
  const std::unique_ptr<char, void (*)(void*)> text(
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), std::free);
  return text != nullptr && name.starts_with("_Z") ? text.get() : name;
}

// Other declarations outside a kernel are passed over. A kernel that names one fails to decode.
Module::Module(std::string text, std::string file)
    : text_(std::move(text)), file_(std::move(file)) {
  const auto each = [&](std::string_view directive, const auto& read) {
    for (std::size_t at = 0; (at = text_.find(directive, at)) != std::string::npos;) {
      at += directive.size();
      read(Tokens(std::string_view(text_).substr(at), file_, 1), at);
    }
  };
  each(".target sm_",
       [&](Tokens tokens, std::size_t) { target_ = std::stoi(std::string(tokens.take())); });
  each(".extern .shared ", [&](Tokens tokens, std::size_t) {
    dynamic_shared_names_.emplace_back(read_variable(tokens).name);
  });
  each(".entry ", [&](Tokens tokens, std::size_t at) {
    entries_[demangled(std::string(tokens.take()))] = at;
  });
}

Kernel Module::decode(const std::string& name) const {
  const std::string_view text = text_;
  const std::size_t at = entries_.at(name);
  const auto line = static_cast<int>(1 + std::ranges::count(text.substr(0, at), '\n'));
  Kernel kernel = decode_entry(Tokens(text.substr(at), file_, line), dynamic_shared_names_);
  kernel.name = name;
  kernel.file = file_;
  kernel.target = target_;
  return kernel;
}

}  // namespace oriel::ptx
