#include "cli/command_line.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <array>
#include <cctype>
#include <iterator>
#include <string_view>
#include <utility>

#include "cli/access_values.h"
#include "cli/client_commands.h"
#include "cli/config_file.h"
#include "cli/option_table.h"
#include "cli/option_values.h"
#include "config/error.h"
#include "config/trimmed.h"

namespace oriel {
namespace {

constexpr std::string_view kPrefix = "ORIEL_";
constexpr const char* kConfigVariable = "ORIEL_CONFIG";
constexpr const char* kVersion = "oriel " ORIEL_VERSION " (back ends: " ORIEL_BACK_ENDS ")";

std::string flag_name(std::string_view name) { return "--" + std::string(name); }

std::string variable_name(std::string_view name) {
  std::string variable(kPrefix);
  for (const char c : name) variable += c == '-' ? '_' : static_cast<char>(std::toupper(c));
  return variable;
}

CLI::App& add_serve_command(CLI::App& app, const char* command, const char* purpose) {
  CLI::App& serve = *app.add_subcommand(command, purpose);
  serve.set_version_flag("--version", kVersion, "Print the version and exit");
  serve.option_defaults()->take_last();
  serve.add_option("--config", "A TOML file of options")->type_name("FILE");
  for (const OptionSpec& option : option_table()) {
    std::string names;
    for (const std::string_view name : option.names)
      names.append(names.empty() ? "" : ",").append(flag_name(name));
    const std::string help(option.help);
    if (option.value_name.empty())
      serve.add_flag(names, help);
    else if (option.clear != nullptr)
      serve.add_option(names, help)
          ->type_name(std::string(option.value_name))
          ->take_all()
          ->allow_extra_args();
    else
      serve.add_option(names, help)->type_name(std::string(option.value_name));
  }
  serve.footer(
      "Each option is also a key in the file (page-size = 16) and an environment variable\n"
      "(ORIEL_PAGE_SIZE=16). A flag overrides the environment, which overrides the file.");
  return serve;
}

std::optional<std::string> flag_value(const CLI::App& serve, const std::string& flag) {
  const std::vector<std::string>& values = serve.get_option(flag)->results();
  if (values.empty()) return std::nullopt;
  if (values.back().starts_with("--"))
    throw Error(flag + " needs a value, but " + values.back().substr(0, values.back().find('=')) +
                " follows it");
  return values.back();
}

std::vector<Setting> flag_settings(const CLI::App& serve) {
  std::vector<Setting> settings;
  for (const OptionSpec& option : option_table()) {
    const std::string flag = flag_name(option.names.front());
    const std::optional<std::string> last = flag_value(serve, flag);
    if (!last) continue;
    for (const std::string& text :
         option.clear ? serve.get_option(flag)->results() : std::vector{*last}) {
      if (text.starts_with("--")) throw Error(flag + " needs a value, but a flag follows it");
      settings.push_back({&option, text, flag});
    }
  }
  return settings;
}

void refuse_leftovers(const CLI::App& command) {
  const std::vector<std::string> leftovers = command.get_parent()->remaining(true);
  if (leftovers.empty()) return;
  const std::string& argument = leftovers.front();
  for (const char* const secret : {"--api-key", "--admin-key"}) {
    const CLI::Option* const option = command.get_option_no_throw(secret);
    if (option != nullptr && option->count() > 0 && !argument.starts_with("--"))
      throw Error("an argument was not expected, and is not shown since it may be a key");
  }
  if (!argument.starts_with('-'))
    throw Error("unexpected argument '" + argument +
                "'; a value follows its flag, as in --model MODEL");
  const std::string flag = argument.substr(0, argument.find('='));
  const std::string name = flag.substr(std::min(flag.find_first_not_of('-'), flag.size()));
  std::vector<std::string_view> names;
  for (const CLI::Option* option : command.get_options())
    names.insert(names.end(), option->get_lnames().begin(), option->get_lnames().end());
  throw Error("unknown flag " + flag + "; the nearest is " +
              flag_name(nearest_name(folded(name), names).name) + " (see oriel " +
              command.get_name() + " --help)");
}

[[noreturn]] void refuse_command(const std::string& name) {
  constexpr std::array<std::string_view, 4> kCommands{"serve", "doctor", "chat", "bench"};
  if (name.empty() || name.starts_with('-'))
    throw Error("no command; try: oriel serve --model MODEL");
  throw Error("unknown command '" + name + "'; the nearest is " +
              std::string(nearest_name(folded(name), kCommands).name) + " (see oriel --help)");
}

// For a Service named oriel, Kubernetes gives every pod ORIEL_PORT=tcp://10.0.0.1:1919.
bool is_service_link(std::string_view name, std::string_view value) {
  return name == "ORIEL_PORT" && value.starts_with("tcp://");
}

// Other programs may own a variable with our prefix, so an unknown one is no error. One that is
// nearly ours gets a warning.
std::vector<Setting> environment_settings(const Environment& environment,
                                          std::vector<std::string>& warnings) {
  constexpr std::size_t kTypoEdits = 2;
  std::vector<Setting> settings;
  for (const auto& [variable, value] : environment) {
    // A secret that went missing on its way must not leave the server open.
    if (value.empty() && (variable == "ORIEL_API_KEY" || variable == "ORIEL_API_KEY_FILE" ||
                          variable == "ORIEL_ADMIN_KEY")) {
      throw Error(variable + " is empty; unset it to run without one");
    }
    if (!variable.starts_with(kPrefix) || value.empty() || is_service_link(variable, value))
      continue;
    const std::string_view name = std::string_view(variable).substr(kPrefix.size());
    if (const OptionSpec* option = find_option(name))
      add_unordered(settings, {option, value, variable});
    else if (const NearestName nearest = nearest_option(name); nearest.edits <= kTypoEdits)
      warnings.push_back(variable + " is ignored; did you mean " + variable_name(nearest.name) +
                         "?");
  }
  return settings;
}

std::vector<Setting> file_settings(const CLI::App& serve, const Environment& environment,
                                   std::vector<std::string>& warnings) {
  if (const auto path = flag_value(serve, "--config")) return read_config_file(*path, warnings);
  const auto variable = environment.find(kConfigVariable);
  if (variable == environment.end() || variable->second.empty()) return {};
  return read_config_file(variable->second, warnings);
}

// Read as a server reads it, so that a client with the server's environment is let in.
std::string first_api_key(const Environment& environment) {
  const auto variable = environment.find("ORIEL_API_KEY");
  if (variable == environment.end()) return {};
  const std::string_view keys = variable->second;
  return std::string(trimmed(keys.substr(0, keys.find(','))));
}

Command serve_command(const CLI::App& serve, const Environment& environment) {
  const std::vector<Setting> flags = flag_settings(serve);
  refuse_leftovers(serve);

  Command command{.is_doctor = serve.get_name() == "doctor"};
  ServeOptions& options = command.serve.emplace();
  for (const auto& source : {file_settings(serve, environment, command.warnings),
                             environment_settings(environment, command.warnings), flags})
    oriel::apply(source, options);
  if (const auto& file = options.access.api_key_file)
    std::ranges::move(read_key_file(*file), std::back_inserter(options.access.api_keys));
  if (options.model.empty())
    throw Error(
        "--model is required: give a checkpoint folder, or a Hugging Face id such as "
        "HuggingFaceTB/SmolLM2-135M-Instruct");
  return command;
}

}  // namespace

std::string version_line() { return kVersion; }

Command parse_command_line(const std::vector<std::string>& arguments,
                           const Environment& environment) {
  CLI::App app("Oriel, an inference server for language models.", "oriel");
  app.allow_extras();  // Reported here instead, with the nearest right name.
  app.get_formatter()->column_width(32);
  app.set_version_flag("--version", kVersion, "Print the version and exit");
  const CLI::App& serve =
      add_serve_command(app, "serve", "Serve a model over an OpenAI-compatible API");
  const CLI::App& doctor = add_serve_command(
      app, "doctor", "Check and time a model on this machine, with serve's flags");
  client::ChatOptions chat;
  client::BenchOptions bench;
  chat.endpoint.api_key = bench.endpoint.api_key = first_api_key(environment);
  add_chat_command(app, chat);
  add_bench_command(app, bench);
  app.require_subcommand(0, 1);
  const std::string name = arguments.empty() ? "" : arguments.front();
  const bool is_client = name == "chat" || name == "bench";
  try {
    app.parse(std::vector<std::string>(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::CallForHelp&) {
    return {.output = app.help()};
  } catch (const CLI::CallForVersion&) {
    return {.output = std::string(kVersion) + "\n"};
  } catch (const CLI::ParseError& error) {
    throw Error(std::string(error.what()) + " (see oriel " +
                (is_client || name == "doctor" ? name : "serve") + " --help)");
  }
  if (is_client) refuse_leftovers(*app.get_subcommand(name));
  if (name == "chat") return {.chat = chat};
  if (name == "bench") return {.bench = bench};
  if (name == doctor.get_name()) return serve_command(doctor, environment);
  if (name != serve.get_name()) refuse_command(name);
  return serve_command(serve, environment);
}

}  // namespace oriel
