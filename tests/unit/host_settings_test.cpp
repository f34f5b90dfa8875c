#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>
#include <map>

#include "common/error.h"
#include "host/client/quantities.h"
#include "host/client/settings.h"
#include "host/protocol/body.h"

namespace uroce::host {
namespace {

TEST(Messages, OneThatNobodyReadsRaisesNoSignal) {
  const auto say_into_a_broken_pipe = [] {
    int ends[2];
    if (pipe(ends) != 0 || dup2(ends[1], STDERR_FILENO) < 0) _exit(1);
    close(ends[0]);
    std::signal(SIGPIPE, SIG_DFL);
    say("unheard");
    _exit(0);
  };
  EXPECT_EXIT(say_into_a_broken_pipe(), testing::ExitedWithCode(0), "");
}

TEST(Quantities, SpellingsOfAChanceAgree) {
  for (const char* text : {"1%", "1 %", " 1.0% ", "0.01", ".01", "1e-2"}) {
    EXPECT_DOUBLE_EQ(parse_chance("--loss", text), 0.01) << text;
  }
  EXPECT_EQ(parse_chance("--loss", "100%"), 1);
  for (const char* text : {"", "%", "2", "101%", "-1%", "nan", "inf", "1%%", "1,5%", "1e999"}) {
    EXPECT_THROW(parse_chance("--loss", text), SetupError) << text;
  }
}

TEST(Quantities, SpellingsOfATimeAgree) {
  for (const char* text : {"50us", "50 us", "50\u00b5s", "50US", "0.05ms", "50000ns", "50usec"}) {
    EXPECT_EQ(parse_duration("--delay", text, kMaxDelay), 50 * kMicrosecond) << text;
  }
  EXPECT_EQ(parse_duration("--delay", "0", kMaxDelay), 0);
  EXPECT_EQ(parse_duration("--interval", "0.5", kMaxDelay, kSecond), 500 * kMillisecond);
  for (const char* text : {"", "us", "50", "-1us", "11s", "5m", "1e30s"}) {
    EXPECT_THROW(parse_duration("--delay", text, kMaxDelay), SetupError) << text;
  }
}

TEST(Quantities, ACountIsDecimalOrHexadecimal) {
  EXPECT_EQ(parse_count("--seed", "010"), 10U);
  EXPECT_EQ(parse_count("--seed", "0XFFffFFffFFffFFff"), UINT64_MAX);
  for (const char* text : {"", "-1", "1.5", "0x", "18446744073709551616"}) {
    EXPECT_THROW(parse_count("--seed", text), SetupError) << text;
  }
}

TEST(Settings, ASwitchIsReadAsItIsWritten) {
  for (const char* on : {"1", "true", "Yes", " ON "}) EXPECT_TRUE(parse_switch("it", on)) << on;
  for (const char* off : {"0", "False", "no", "off"}) EXPECT_FALSE(parse_switch("it", off)) << off;
  EXPECT_THROW(parse_switch("it", "maybe"), SetupError);
}

TEST(Settings, SurviveTheEnvironment) {
  const Settings given{"/a b", {"x", "y.7"}, {true, "/c,d", {1.0 / 3, 1e-9, 1, kMaxDelay, ~0ULL}}};
  std::map<std::string, std::string> environment;
  for (const auto& [name, value] : given.variables()) environment[name] = value;
  const Settings read = Settings::from([&](const char* name) { return environment.at(name); });
  const auto fields = [](const Settings& settings) {
    const auto& [explain, capture, faults] = settings.options;
    return std::tuple(settings.directory, settings.netdevs, explain, capture, faults.loss,
                      faults.reorder, faults.duplicate, faults.delay, faults.seed);
  };
  EXPECT_TRUE(fields(read) == fields(given));
}

TEST(Body, HasOneLayoutOnEveryHost) {
  const uint8_t wanted[] = {2, 1, 0, 0, 0,   0,   0, 0, 2, 0, 0, 0,
                            1, 0, 0, 0, 'h', 'i', 0, 0, 0, 0, 0, 0};
  const auto bytes = std::as_bytes(std::span(wanted));
  EXPECT_TRUE(Writer().number(0x102).text("hi").bytes() == Bytes(bytes.begin(), bytes.end()));
}

TEST(Body, AnArrayIsReadByItsStride) {
  const std::vector<std::array<Le64, 2>> longer{{Le64(1), Le64(9)}, {Le64(2), Le64(9)}};
  const Bytes bytes = Writer().array(longer).bytes();
  const auto shorter = Reader(bytes).array<Le64>();
  ASSERT_EQ(shorter.size(), 2U);
  EXPECT_EQ(shorter[1].get(), 2U);
  using Longest = std::array<Le64, 3>;
  EXPECT_THROW(Reader(bytes).array<Longest>(), Error);
  EXPECT_THROW(Reader(std::span(bytes).first(bytes.size() - 8)).array<Le64>(), Error);
}

}  // namespace
}  // namespace uroce::host
