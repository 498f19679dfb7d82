#include "cli/config_file.h"

#include <fmt/format.h>
#include <iconv.h>
#include <toml++/toml.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <utility>

#include "cli/serve_flags.h"
#include "config/error.h"

namespace oriel {
namespace {

constexpr std::size_t kLargestFile = 64 << 10;

// Windows PowerShell saves UTF-16 by default.
std::string from_utf16(std::string bytes, const std::string& path) {
  std::string text(2 * bytes.size(), '\0');
  char* in = bytes.data();
  char* out = text.data();
  std::size_t in_left = bytes.size();
  std::size_t out_left = text.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(converter) != -1) {
    iconv(converter, &in, &in_left, &out, &out_left);
    iconv_close(converter);
  }
  if (in_left > 0) throw Error(path + " cannot be read as UTF-16; save it as UTF-8");
  text.resize(text.size() - out_left);
  return text;
}

std::string place(const std::string& path, const toml::source_region& region) {
  return path + ":" + std::to_string(region.begin.line) + ": ";
}

toml::table parse(const std::string& path) {
  try {
    return toml::parse(read_text_file(path, "configuration file", kLargestFile));
  } catch (const toml::parse_error& error) {
    throw Error(place(path, error.source()) + std::string(error.description()) +
                " (the file is TOML in UTF-8, with lines such as kv-cache-size = \"512MiB\")");
  }
}

// Floats and dates are refused because their text does not survive parsing: 1.10 comes back as 1.1.
std::string value_text(const toml::node& value, const std::string& origin) {
  if (const auto* text = value.as_string()) return text->get();
  if (const auto* number = value.as_integer()) return std::to_string(number->get());
  if (const auto* truth = value.as_boolean()) return truth->get() ? "true" : "false";
  throw Error(origin + " must be a string in quotes, a whole number, true or false");
}

}  // namespace

std::string read_text_file(const std::string& path, const std::string& kind, std::size_t most) {
  std::ifstream file(path, std::ios::binary);
  std::string bytes(most + 1, '\0');
  file.read(bytes.data(), static_cast<std::streamsize>(bytes.size()));
  if (!file.is_open() || file.bad())
    throw Error("cannot read the " + kind + " " + path + ": " + std::strerror(errno));
  bytes.resize(static_cast<std::size_t>(file.gcount()));
  if (bytes.size() > most)
    throw Error(path + " is over " + std::to_string(most >> 10) + " KiB, the limit for a " + kind);
  const bool utf16 = bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
  return utf16 ? from_utf16(std::move(bytes), path) : bytes;
}

std::vector<Setting> read_config_file(const std::string& path, std::vector<std::string>& warnings) {
  std::vector<Setting> settings;
  for (const auto& [key, value] : parse(path)) {
    const std::string origin = place(path, key.source()).append(key.str());
    if (value.is_table())
      throw Error(origin + " is a table; write the options at the top level, with no [section]");
    const OptionSpec* option = find_option(key.str());
    if (option == nullptr) throw Error(origin + " is not an option" + hint_for_key(key.str()));
    if (const toml::array* list = value.as_array(); list != nullptr && option->clear != nullptr) {
      // Unlike an empty variable, this may be meant, with the keys in another source.
      if (list->empty() && option->is_secret())
        warnings.push_back(origin + " is empty, so the server is open unless it has other keys");
      for (const toml::node& item : *list)
        add_unordered(settings, {option, value_text(item, origin), origin});
    } else if (const auto* number = value.as_floating_point(); number && option->takes_fraction()) {
      add_unordered(settings, {option, fmt::to_string(number->get()), origin});
    } else {
      add_unordered(settings, {option, value_text(value, origin), origin});
    }
  }
  return settings;
}

}  // namespace oriel
