// The `uroce` command's options.
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <cerrno>
#include <filesystem>

#include "common/error.h"
#include "host/client/quantities.h"
#include "tools/commands.h"
#include "tools/environment.h"

namespace uroce::tools {
namespace {

// As env(1) and timeout(1) have it, so that it is not taken for the command's own.
constexpr int kRunFailed = 125;
constexpr int kBadUsage = 2;

struct Arguments {
  host::Settings settings;
  EnvFormat format = EnvFormat::kShell;
  StatOptions stat;
  bool link_up = false;
};

// Every value is parsed by us, so that a variable and its option accept the same spellings.
CLI::Option* add_value(CLI::App& command, const std::string& name, const std::string& kind,
                       const std::string& help,
                       const std::function<void(const std::string&)>& take) {
  const auto take_each = [take](const CLI::results_t& values) {
    for (const std::string& value : values) take(value);
    return true;
  };
  return command.add_option(name, take_each, help)->type_name(kind)->take_all();
}

CLI::App& add_command(CLI::App& app, const std::string& name, const std::string& help,
                      const std::string& examples) {
  return *app.add_subcommand(name, help)->footer("Examples:\n" + examples);
}

void add_netdev(CLI::App& command, host::Settings& settings, const std::string& help) {
  add_value(command, "--netdev", "IF", help + "; may be repeated", [&](const std::string& names) {
    if (names.find_first_not_of(',') == std::string::npos) {
      fail(EINVAL, "--netdev takes the name of an interface");
    }
    settings.add_netdevs(names);
  });
}

void add_device_options(CLI::App& command, host::Settings& settings) {
  device::Options& options = settings.options;
  add_netdev(command, settings, "Give a device that also speaks RoCEv2 on this interface");
  command.add_flag_callback(
      "--explain", [&] { options.explain = true; },
      "Say why each verb or request fails, and warn of latent bugs");
  add_value(command, "--capture", "FILE", "Write all packets to this pcap file",
            [&](const std::string& path) {
              if (path.empty()) fail(EINVAL, "--capture takes the name of a file");
              options.capture = std::filesystem::absolute(path);
            });
  const auto add_chance = [&](const char* name, const char* help, double& chance) {
    add_value(command, name, "CHANCE", help, [name, &chance](const std::string& text) {
      chance = host::parse_chance(name, text);
    });
  };
  add_chance("--loss", "Drop this share of the packets sent: 1% or 0.01", options.faults.loss);
  add_chance("--reorder", "Send this share of them late", options.faults.reorder);
  add_chance("--duplicate", "Send this share of them twice", options.faults.duplicate);
  add_value(command, "--delay", "TIME", "Delay every packet: 50us, 2ms",
            [&](const std::string& text) {
              options.faults.delay = host::parse_duration("--delay", text, host::kMaxDelay);
            });
  add_value(
      command, "--seed", "N", "Choose which packets the faults hit",
      [&](const std::string& text) { options.faults.seed = host::parse_count("--seed", text); });
}

void add_env(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_command(app, "env", "Print the variables that stand in for `uroce run`",
                                  "  eval \"$(uroce env)\"; ibv_devinfo\n"
                                  "  uroce env --format docker >> Dockerfile\n"
                                  "  uroce env --format plain >> \"$GITHUB_ENV\"");
  add_value(command, "--format", "NAME", "sh (the default), docker or plain",
            [&](const std::string& text) {
              static const std::map<std::string, EnvFormat> kFormats{
                  {"sh", EnvFormat::kShell},      {"shell", EnvFormat::kShell},
                  {"bash", EnvFormat::kShell},    {"zsh", EnvFormat::kShell},
                  {"docker", EnvFormat::kDocker}, {"dockerfile", EnvFormat::kDocker},
                  {"plain", EnvFormat::kPlain},   {"github", EnvFormat::kPlain}};
              const auto found = kFormats.find(CLI::detail::to_lower(text));
              if (found == kFormats.end())
                fail(EINVAL, "--format takes sh, docker or plain, not '{}'", text);
              arguments.format = found->second;
            });
  add_device_options(command, arguments.settings);
}

void add_stat(CLI::App& app, StatOptions& options) {
  CLI::App& command = add_command(app, "stat", "Show processes, their QPs and the counters",
                                  "  uroce stat --watch\n"
                                  "  uroce stat --json | jq .totals.retries");
  command.add_flag_callback(
      "--json", [&] { options.json = true; }, "Print one line of JSON");
  command.add_flag_callback(
      "-w,--watch", [&] { options.watch = true; }, "Repeat, and show each counter's rate");
  add_value(command, "--interval", "TIME", "Watch, this often; 1s by default",
            [&](const std::string& text) {
              options.interval = host::parse_duration("--interval", text, 3600 * kSecond, kSecond);
              if (options.interval == 0) fail(EINVAL, "--interval takes a time above 0");
              options.watch = true;
            });
  add_value(command, "--count", "N", "Watch, and stop after this many reports",
            [&](const std::string& text) {
              options.count = host::parse_count("--count", text);
              options.watch = true;
            });
}

void add_link(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_command(app, "link", "Take the ports of running programs down or up",
                                  "  uroce link down; sleep 1; uroce link up");
  add_value(command, "state", "down|up", "What the ports become", [&](const std::string& text) {
    const std::string state = CLI::detail::to_lower(text);
    if (state != "up" && state != "down") fail(EINVAL, "link takes down or up, not '{}'", text);
    arguments.link_up = state == "up";
  })->required();
  add_netdev(command, arguments.settings, "Change only the port on this interface");
}

void add_commands(CLI::App& app, Arguments& arguments) {
  add_device_options(
      add_command(app, "run", "Run a command with the device: uroce run [OPTIONS] [--] COMMAND...",
                  "  uroce run -- ibv_devinfo\n"
                  "  uroce run --netdev eth0 -- ibv_rc_pingpong -g 0 192.0.2.7\n"
                  "  uroce run --explain --loss 1% --capture trace.pcap -- ./my-program"),
      arguments.settings);
  add_env(app, arguments);
  add_stat(app, arguments.stat);
  add_link(app, arguments);
  add_netdev(add_command(app, "doctor", "Check this host, and say how to mend what is wrong",
                         "  uroce doctor --netdev eth0"),
             arguments.settings, "Check this interface too");
}

// Where the options of `run` end. The command's words never pass through the parser.
int end_of_options(const CLI::App& run, int argc, char** argv) {
  int at = 2;
  while (at < argc && argv[at][0] == '-' && std::string_view(argv[at]) != "--") {
    const CLI::Option* option = run.get_option_no_throw(argv[at]);
    at += option != nullptr && option->get_expected_min() > 0 ? 2 : 1;
  }
  return std::min(at, argc);
}

int dispatch(const std::string& name, Arguments& arguments, char** command) {
  host::Settings& settings = arguments.settings;
  settings.directory = private_directory();
  if (name == "env") return print_env(settings, arguments.format);
  if (name == "stat") return show_stat(settings, arguments.stat);
  if (name == "link") return set_link(settings, arguments.link_up);
  if (name == "doctor") return doctor(settings);
  return run(settings, command);
}

int execute(int argc, char** argv) {
  Arguments arguments;
  CLI::App app("An RDMA NIC in userspace: verbs programs run with no hardware and no root.",
               "uroce");
  app.set_version_flag("-V,--version", "uroce " UROCE_VERSION);
  app.footer("Example:\n  uroce run -- ibv_devinfo")->require_subcommand(0, 1);
  add_commands(app, arguments);

  const bool runs = argc > 1 && std::string_view(argv[1]) == "run";
  const int options = runs ? end_of_options(*app.get_subcommand("run"), argc, argv) : argc;
  char** command = argv + options + (options < argc && std::string_view(argv[options]) == "--");
  int status = kBadUsage;
  try {
    app.parse(options, argv);
    if (app.get_subcommands().empty()) {
      fmt::print(stderr, "{}", app.help());
      return status;
    }
    const std::string name = app.get_subcommands().front()->get_name();
    if (name == "run" && *command == nullptr)
      fail(EINVAL, "name a command: uroce run -- COMMAND...");
    status = runs ? kRunFailed : 1;
    return dispatch(name, arguments, command);
  } catch (const CLI::Success& answer) {
    return app.exit(answer);
  } catch (const CLI::ParseError& error) {
    say(fmt::format("{}; see --help", error.what()));
  } catch (const std::exception& error) {
    say(error.what());
  }
  return status;
}

}  // namespace
}  // namespace uroce::tools

int main(int argc, char** argv) { return uroce::tools::execute(argc, argv); }
