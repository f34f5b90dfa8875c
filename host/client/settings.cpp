#include "host/client/settings.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "common/error.h"
#include "host/client/quantities.h"
#include "host/client/split.h"

namespace uroce::host {
namespace {

constexpr const char* kDirectory = "UROCE_DIRECTORY";
constexpr const char* kNetdevs = "UROCE_NETDEVS";
constexpr const char* kExplain = "UROCE_EXPLAIN";
constexpr const char* kCapture = "UROCE_CAPTURE";
constexpr const char* kDelay = "UROCE_DELAY";
constexpr const char* kSeed = "UROCE_SEED";
constexpr std::pair<const char*, double device::Faults::*> kChances[] = {
    {"UROCE_LOSS", &device::Faults::loss},
    {"UROCE_REORDER", &device::Faults::reorder},
    {"UROCE_DUPLICATE", &device::Faults::duplicate}};

template <typename T>
std::string unless_zero(T value, std::string_view unit = {}) {
  return value == 0 ? "" : fmt::format("{}{}", value, unit);
}

}  // namespace

void Settings::add_netdevs(std::string_view list) {
  for (const std::string_view name : split(list, ",")) {
    if (std::count(netdevs.begin(), netdevs.end(), name) > 0) continue;
    netdevs.emplace_back(name);
    if (netdevs.size() > kMaxNetdevs) {
      throw SetupError(E2BIG, fmt::format("--netdev takes at most {} interfaces", kMaxNetdevs));
    }
  }
}

Settings Settings::from_environment() {
  return from([](const char* name) {
    const char* value = secure_getenv(name);
    return value != nullptr ? value : "";
  });
}

Settings Settings::from(const std::function<std::string(const char*)>& look_up) {
  const auto number = [&](const char* name) {
    const std::string value = look_up(name);
    return value.empty() ? "0" : value;
  };
  Settings settings{look_up(kDirectory)};
  settings.add_netdevs(look_up(kNetdevs));
  settings.options = {.explain = parse_switch(kExplain, number(kExplain)),
                      .capture = look_up(kCapture)};
  device::Faults& faults = settings.options.faults;
  for (const auto& [name, member] : kChances) faults.*member = parse_chance(name, number(name));
  faults.delay = parse_duration(kDelay, number(kDelay), kMaxDelay);
  faults.seed = parse_count(kSeed, number(kSeed));
  return settings;
}

Settings::Variables Settings::variables() const {
  std::string list;
  for (const std::string& name : netdevs) list += (list.empty() ? "" : ",") + name;
  Variables result{{kDirectory, directory},
                   {kNetdevs, list},
                   {kExplain, options.explain ? "1" : ""},
                   {kCapture, options.capture},
                   {kDelay, unless_zero(options.faults.delay, "ns")},
                   {kSeed, unless_zero(options.faults.seed)}};
  for (const auto& [name, member] : kChances) {
    result.emplace_back(name, unless_zero(options.faults.*member));
  }
  return result;
}

}  // namespace uroce::host
