// Values as people write them, in an option or a variable. Each parser throws a SetupError that
// names `source` and says what it accepts.
#pragma once

#include <cstdint>
#include <string_view>

#include "common/clock.h"

namespace uroce::host {

// "1%", "1 %" or "0.01".
double parse_chance(std::string_view source, std::string_view text);
// "50us", "1.5 ms", "2s" and so on, up to `most`. A bare number counts in `bare_unit`, if there
// is one.
Nanos parse_duration(std::string_view source, std::string_view text, Nanos most,
                     Nanos bare_unit = 0);
// "1", "true", "yes" or "on", and their opposites.
bool parse_switch(std::string_view source, std::string_view text);
// Decimal, or hexadecimal after "0x".
uint64_t parse_count(std::string_view source, std::string_view text);

constexpr Nanos kMaxDelay = 10 * kSecond;

}  // namespace uroce::host
