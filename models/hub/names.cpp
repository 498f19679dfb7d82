#include "models/hub/names.h"

#include <algorithm>
#include <cctype>

namespace oriel::hub {
namespace {

bool every_part(std::string_view name, bool (*is_valid)(std::string_view)) {
  for (std::size_t slash = name.find('/'); slash != std::string_view::npos;
       slash = name.find('/')) {
    if (!is_valid(name.substr(0, slash))) return false;
    name.remove_prefix(slash + 1);
  }
  return is_valid(name);
}

bool is_id_part(std::string_view part) {
  const auto is_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  return !part.empty() && part.size() <= 96 && is_word(part.front()) && is_word(part.back()) &&
         std::ranges::all_of(part, [&](char c) { return is_word(c) || c == '-' || c == '.'; }) &&
         part.find("--") == std::string_view::npos && part.find("..") == std::string_view::npos;
}

bool is_path_part(std::string_view part) {
  return !part.empty() && part != "." && part != ".." &&
         std::ranges::none_of(
             part, [](unsigned char c) { return std::iscntrl(c) || c == '\\' || c == '"'; });
}

bool is_hex(std::string_view name, std::size_t digits) {
  return name.size() == digits &&
         name.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace

bool is_repo_id(std::string_view name) {
  return std::ranges::count(name, '/') <= 1 && every_part(name, is_id_part);
}

bool is_relative_name(std::string_view name) {
  return name.size() <= 200 && every_part(name, is_path_part);
}

bool is_sha1(std::string_view name) { return is_hex(name, 40); }
bool is_sha256(std::string_view name) { return is_hex(name, 64); }

}  // namespace oriel::hub
