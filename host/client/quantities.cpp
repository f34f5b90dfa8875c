#include "host/client/quantities.h"

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <string>

#include "common/error.h"

namespace uroce::host {
namespace {

[[noreturn]] void refuse(std::string_view source, std::string_view text, std::string_view wanted) {
  throw SetupError(EINVAL, fmt::format("{} takes {}, not '{}'", source, wanted, text));
}

std::string_view trimmed(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

// Not strtod or tolower, which follow the application's locale.
std::string lowered(std::string_view text) {
  std::string result(trimmed(text));
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return result;
}

struct Quantity {
  double number = NAN;  // compares false with any bound
  std::string unit;
};

Quantity read_quantity(std::string_view text) {
  text = trimmed(text);
  Quantity quantity;
  const char* end = text.data() + text.size();
  quantity.unit = lowered({std::from_chars(text.data(), end, quantity.number).ptr, end});
  return quantity;
}

Nanos unit_of_time(std::string_view name) {
  struct Unit {
    Nanos length;
    std::string_view names[7];
  };
  static constexpr Unit kUnits[] = {
      {1, {"ns", "nsec", "nsecs", "nanosecond", "nanoseconds"}},
      {kMicrosecond, {"us", "\u00b5s", "\u03bcs", "usec", "usecs", "microsecond", "microseconds"}},
      {kMillisecond, {"ms", "msec", "msecs", "millisecond", "milliseconds"}},
      {kSecond, {"s", "sec", "secs", "second", "seconds"}}};
  for (const Unit& unit : kUnits) {
    if (!name.empty() && std::count(std::begin(unit.names), std::end(unit.names), name) > 0) {
      return unit.length;
    }
  }
  return 0;
}

}  // namespace

double parse_chance(std::string_view source, std::string_view text) {
  const auto [number, unit] = read_quantity(text);
  const double chance = unit == "%" ? number / 100 : number;
  if ((unit.empty() || unit == "%") && chance >= 0 && chance <= 1) return chance;
  refuse(source, text, "a percentage from 0% to 100%, or a fraction from 0 to 1");
}

Nanos parse_duration(std::string_view source, std::string_view text, Nanos most, Nanos bare_unit) {
  const auto [number, name] = read_quantity(text);
  if (number == 0 && name.empty()) return 0;
  const Nanos unit = name.empty() ? bare_unit : unit_of_time(name);
  const double length = number * static_cast<double>(unit);
  if (unit > 0 && length >= 0 && length <= static_cast<double>(most)) return std::llround(length);
  refuse(source, text,
         fmt::format("a time of up to {}s with its unit (ns, us, ms or s)", most / kSecond));
}

bool parse_switch(std::string_view source, std::string_view text) {
  const std::string word = lowered(text);
  if (word == "1" || word == "true" || word == "yes" || word == "on") return true;
  if (word == "0" || word == "false" || word == "no" || word == "off") return false;
  refuse(source, text, "1 or 0, true or false, yes or no, or on or off");
}

uint64_t parse_count(std::string_view source, std::string_view text) {
  const std::string digits = lowered(text);
  const bool hex = digits.starts_with("0x");
  const char* end = digits.data() + digits.size();
  uint64_t count = 0;
  const auto result = std::from_chars(digits.data() + (hex ? 2 : 0), end, count, hex ? 16 : 10);
  if (result.ec == std::errc{} && result.ptr == end) return count;
  refuse(source, text, "a whole number from 0 to 2^64 - 1");
}

}  // namespace uroce::host
