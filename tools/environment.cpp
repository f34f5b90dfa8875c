#include "tools/environment.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "common/error.h"
#include "device/tap/capture.h"
#include "host/client/split.h"
#include "tools/commands.h"

namespace uroce::tools {
namespace {

constexpr std::string_view kShim = "liburoce-preload.so";
constexpr std::string_view kDriver = "/libibverbs/liburoce";  // libibverbs adds -rdmavNN.so

// The list in `variable` with `entry` last, in place of any that ends in `tail`. Last, because a
// preloaded sanitizer must stay first.
std::pair<std::string, std::string> listing(const char* variable, std::string_view separators,
                                            const std::string& entry, std::string_view tail) {
  const char* old = std::getenv(variable);
  std::string list;
  for (const std::string_view each : host::split(old != nullptr ? old : "", separators)) {
    if (!each.ends_with(tail)) (list += each) += ':';
  }
  return {variable, list + entry};
}

// `text` with `escape` in place of each of the characters in `special`; {} in it stands for that.
std::string escaped(std::string_view text, std::string_view special, std::string_view escape) {
  std::string result;
  for (const char letter : text) {
    const bool plain = special.find(letter) == std::string_view::npos;
    result += plain ? std::string(1, letter) : fmt::format(fmt::runtime(escape), letter);
  }
  return result;
}

std::string assignment(const std::string& name, const std::string& value, EnvFormat format) {
  if (format == EnvFormat::kShell) {
    return value.empty() ? fmt::format("unset {}\n", name)
                         : fmt::format("export {}='{}'\n", name, escaped(value, "'", R"('\{}')"));
  }
  if (value.empty()) return {};
  if (value.find('\n') != std::string::npos) {
    fail(EINVAL, "{} would hold a line break, which only --format sh can carry", name);
  }
  return format == EnvFormat::kDocker
             ? fmt::format("ENV {}=\"{}\"\n", name, escaped(value, R"("\$)", R"(\{})"))
             : fmt::format("{}={}\n", name, value);
}

}  // namespace

std::string private_directory() {
  const auto command = std::filesystem::read_symlink("/proc/self/exe");
  std::string directory = (command.parent_path() / UROCE_BIN_TO_PRIVATE).lexically_normal();
  if (access(fmt::format("{}/{}", directory, kShim).c_str(), R_OK) != 0) {
    fail(ENOENT, "cannot read {}/{}; move or copy the whole tree, not only the command", directory,
         kShim);
  }
  return directory;
}

host::Settings::Variables environment_for(const host::Settings& settings) {
  const std::string& directory = settings.directory;
  if (directory.find_first_of(":;") != std::string::npos) {
    fail(EINVAL, "the loader cannot take a path with ':' or ';'; move uroce out of {}", directory);
  }
  host::Settings::Variables variables = settings.variables();
  const std::string libraries = directory.substr(0, directory.rfind('/'));
  variables.push_back(listing("RDMAV_DRIVERS", ":;", libraries + std::string(kDriver), kDriver));
  // LD_PRELOAD is split at spaces too, and the search path is not.
  const bool spaced = directory.find(' ') != std::string::npos;
  if (spaced) variables.push_back(listing("LD_LIBRARY_PATH", ":;", directory, directory));
  const std::string shim = (spaced ? "" : directory + '/') + std::string(kShim);
  variables.push_back(listing("LD_PRELOAD", ": ", shim, kShim));
  return variables;
}

void enter_environment(const host::Settings& settings) {
  for (const auto& [name, value] : environment_for(settings)) {
    checked(value.empty() ? unsetenv(name.c_str()) : setenv(name.c_str(), value.c_str(), 1),
            "set the environment");
  }
}

void start_capture(const host::Settings& settings) {
  if (!settings.options.capture.empty()) device::Capture::start_file(settings.options.capture);
}

int print_env(const host::Settings& settings, EnvFormat format) {
  std::string text;
  for (const auto& [name, value] : environment_for(settings))
    text += assignment(name, value, format);
  start_capture(settings);
  fmt::print("{}", text);
  return 0;
}

}  // namespace uroce::tools
