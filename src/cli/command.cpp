#include "cli/command.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <map>
#include <new>
#include <set>

#include "base/overloaded.h"
#include "cli/outline.h"

namespace skerry::cli {
namespace {

constexpr int kFailure = 1, kUsageFailure = 2;

template <class T>
constexpr bool kHoldsNumbers = std::is_arithmetic_v<T> && !std::is_same_v<T, bool>;
template <class T>
constexpr bool kHoldsNumbers<std::optional<T>> = kHoldsNumbers<T>;
template <class T>
constexpr bool kHoldsNumbers<std::vector<T>> = kHoldsNumbers<T>;

struct Entry {
  CommandInfo info;
  std::unique_ptr<Command> command;
};

std::map<std::string, Entry>& commands() {
  static std::map<std::string, Entry> by_name;
  return by_name;
}

// CLI11 cannot have llama.cpp's -ctk beside -c. So it knows that as --ctk, and these names are shown with one dash.
std::set<std::string>& abbreviations() {
  static std::set<std::string> names;
  return names;
}

// Abbreviations go last, so that errors use a name that the help shows.
std::string declared_names(const std::string& names) {
  std::vector<std::string> declared, abbreviated;
  for (const std::string& name : CLI::detail::split(names, ',')) {
    const bool is_abbreviation = name.size() > 2 && name[0] == '-' && name[1] != '-';
    is_abbreviation ? abbreviated.push_back('-' + name) : declared.push_back(name);
  }
  abbreviations().insert(abbreviated.begin(), abbreviated.end());
  declared.insert(declared.end(), abbreviated.begin(), abbreviated.end());
  return CLI::detail::join(declared, ",");
}

std::vector<std::string> shown_names(const CLI::Option& option) {
  std::vector<std::string> names;
  for (const std::string& name : option.get_snames()) names.push_back("-" + name);
  for (const std::string& name : option.get_lnames()) {
    const std::string full = "--" + name;
    names.push_back(abbreviations().contains(full) ? full.substr(1) : full);
  }
  return names;
}

class HelpFormatter : public CLI::Formatter {
 public:
  HelpFormatter() { enable_footer_formatting(false); }

  std::string make_option_name(const CLI::Option* option, bool is_positional) const override {
    return is_positional ? Formatter::make_option_name(option, true) : CLI::detail::join(shown_names(*option), ",");
  }
};

int report(std::string_view message, int status) {
  std::fflush(stdout);
  fmt::print(stderr, "skerry: {}\n", message);
  return status;
}

int report_usage(const CLI::App& app, std::string_view message) {
  const std::vector<CLI::App*> chosen = app.get_subcommands();
  const std::string command = chosen.empty() ? "" : chosen.front()->get_name() + " ";
  return report(fmt::format("{}\nSee 'skerry {}--help'.", message, command), kUsageFailure);
}

std::string describe_extras(const CLI::App& app) {
  const std::vector<std::string> extras = app.remaining(true);
  const auto option = std::ranges::find_if(extras, [](const std::string& word) { return word.starts_with('-'); });
  if (app.get_subcommands().empty() && option != extras.begin()) return "there is no command " + extras[0];
  if (option != extras.end()) return "there is no option " + *option;
  return fmt::format("unexpected argument: {}; a text with spaces needs quotes", CLI::detail::join(extras, " "));
}

void declare_commands(CLI::App& app) {
  app.set_version_flag("--version", "skerry " SKERRY_VERSION);
  app.require_subcommand(0, 1);
  app.formatter(std::make_shared<HelpFormatter>());
  for (auto& [name, entry] : commands()) {
    CLI::App* command = app.add_subcommand(name, entry.info.summary)->group("COMMANDS");
    command->footer("EXAMPLE:\n  " + CLI::detail::find_and_replace(entry.info.example, "\n", "\n  "));
    Options options(*command);
    entry.command->declare(options);
  }
  app.footer("EXAMPLE:\n  skerry run HuggingFaceTB/SmolLM2-135M-Instruct \"What is a skerry?\"");
}

// Any long name may have one dash. The arguments come back last first, as CLI11 takes them.
std::vector<std::string> with_long_names(const CLI::App& app, std::vector<std::string> arguments) {
  const CLI::App* command = arguments.empty() ? nullptr : app.get_subcommand_no_throw(arguments.front());
  for (size_t i = 1; command != nullptr && i < arguments.size() && arguments[i] != "--"; ++i) {
    std::string& name = arguments[i];
    if (!name.starts_with('-')) continue;
    if (name.size() > 2 && command->get_option_no_throw('-' + name) != nullptr) name.insert(0, "-");
    const CLI::Option* option = command->get_option_no_throw(name);
    if (option != nullptr && option->get_items_expected_min() > 0) ++i;
  }
  std::ranges::reverse(arguments);
  return arguments;
}

CommandOutline outline_of(const CLI::App& command) {
  CommandOutline outline{command.get_parent() == nullptr ? "" : command.get_name()};
  for (const CLI::Option* option : command.get_options()) {
    const std::string type = option->get_type_name();  // such as TEXT:{mean,cls}
    OptionOutline& one = outline.options.emplace_back();
    one.names = shown_names(*option);
    one.is_positional = option->get_positional();
    one.takes_value = option->get_items_expected_min() > 0;
    one.value_name = one.is_positional ? option->get_name(true) : type;
    if (const size_t open = type.find(":{"); open != std::string::npos) {
      one.choices = CLI::detail::split(type.substr(open + 2, type.rfind('}') - open - 2), ',');
    }
  }
  return outline;
}

}  // namespace

Option Option::required() const { return Option(*option_->required()); }

Option Option::range(double lowest, double highest) const {
  return Option(*option_->check([=](const std::string& text) {
    double value = 0;
    const bool within = CLI::detail::lexical_cast(text, value) && value >= lowest && value <= highest;
    return within ? std::string() : fmt::format("expected a number from {} to {}, got '{}'", lowest, highest, text);
  }));
}

Option Option::choices(const std::vector<std::string>& allowed) const {
  return Option(*option_->transform(CLI::IsMember(allowed, CLI::ignore_case)));
}

Option Option::value_name(const std::string& name) const { return Option(*option_->type_name(name)); }

Option Options::add_target(const std::string& spellings, Target target, const std::string& help) {
  const std::string names = declared_names(spellings);
  const Overloaded add{
      [&](bool* flag) { return app_->add_flag(names, *flag, help); },
      [&](std::vector<int>* list) {
        CLI::Option* option = app_->add_option(names, *list, help)->delimiter(',')->allow_extra_args(false);
        return option->default_str(CLI::detail::join(*list, ","));
      },
      [&](std::vector<std::string>* list) {
        return app_->add_option(names, *list, help)->allow_extra_args(names[0] != '-');
      },
      [&]<class T>(std::optional<T>* value) { return app_->add_option(names, *value, help); },
      [&](auto* value) { return app_->add_option(names, *value, help)->capture_default_str(); },
  };
  CLI::Option* option = std::visit(add, target)->group(heading_);
  if (std::visit([](auto* value) { return kHoldsNumbers<std::remove_pointer_t<decltype(value)>>; }, target)) {
    // CLI11 would read an empty value, as from an unset shell variable, as 0.
    option->check([](const std::string& text) { return text.empty() ? "expected a number, got nothing" : ""; });
    // So that a later number overrides one in an alias or a script.
    if (!std::holds_alternative<std::vector<int>*>(target)) option->take_last();
  }
  return Option(*option);
}

void register_command(const CommandInfo& info, std::unique_ptr<Command> command) {
  commands()[info.name] = {info, std::move(command)};
}

std::vector<CommandOutline> outline_commands() {
  CLI::App app;
  declare_commands(app);
  std::vector<CommandOutline> outlines{outline_of(app)};
  for (const auto& [name, entry] : commands()) outlines.push_back(outline_of(*app.get_subcommand(name)));
  return outlines;
}

int run_program(int argc, char** argv) {
  CLI::App app("Runs language models on the CPU or a GPU.", "skerry");
  try {
    declare_commands(app);
    std::vector<std::string> arguments(argv + 1, argv + argc);
    // A link by this name stands in for that program.
    if (std::string_view(argv[0]).ends_with("llama-server")) arguments.insert(arguments.begin(), "serve");
    app.parse(with_long_names(app, std::move(arguments)));
    if (app.get_subcommands().empty()) {
      fmt::print(stderr, "{}", app.help());
      return kUsageFailure;
    }
    commands().at(app.get_subcommands().front()->get_name()).command->run();
    if (std::fflush(stdout) != 0) fail("cannot write to standard output: {}", std::strerror(errno));
    return 0;
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ExtrasError&) {
    return report_usage(app, describe_extras(app));
  } catch (const CLI::ParseError& error) {
    return report_usage(app, error.what());
  } catch (const UsageError& error) {
    return report_usage(app, error.what());
  } catch (const std::bad_alloc&) {
    return report("out of memory; a smaller model, -c or -b needs less", kFailure);
  } catch (const std::exception& error) {
    return report(error.what(), kFailure);
  }
}

}  // namespace skerry::cli
