#include <fmt/core.h>
#include <gtest/gtest.h>

#include <set>

#include "device/wire/codec.h"
#include "device/wire/run.h"
#include "tests/unit/wire_samples.h"

namespace uroce::device {
namespace {

using enum Operation;
using enum Packet::Flag;
using enum Service;

const Flow kIpv4{gid_of("198.51.100.1"), gid_of("198.51.100.2")};
const Flow kIpv6{gid_of("2001:db8::1"), gid_of("2001:db8::2")};

// No two fields, and no two bytes of a field, are alike.
Packet sample(Service service, Operation operation, int flags) {
  return {.service = service,
          .operation = operation,
          .flags = static_cast<uint8_t>(flags),
          .syndrome = 0x1f,
          .destination = Qpn{0x112233},
          .psn = Psn(0x445566),
          .immediate = 0xa1a2a3a4,
          .source = Qpn{0xb1b2b3},
          .key = 0xc1c2c3c4,
          .dma_length = 0xd1d2d3d4,
          .srq = Qpn{0xe1e2e3},
          .address = 0x7172737475767778,
          .swap_add = 0x8182838485868788,
          .compare = 0x9192939495969798};
}

Bytes encoded(const Packet& packet, size_t length, const Flow& flow = kIpv4) {
  Bytes datagram(kMaxDatagram, std::byte{0xee});
  datagram.resize(encode(packet, pattern(length), flow, datagram.data()));
  return datagram;
}

std::string words(std::span<const std::byte> bytes) {
  std::string text;
  for (size_t index = 0; index < bytes.size(); ++index) {
    if (index > 0 && index % 4 == 0) text += ' ';
    text += fmt::format("{:02x}", std::to_integer<int>(bytes[index]));
  }
  return text;
}

bool accepted(const Bytes& datagram) {
  Packet packet;
  return decode(datagram, packet) != nullptr;
}

TEST(Codec, LaysOutEveryHeaderAsTheSpecificationDoes) {
  const struct {
    Packet packet;
    size_t length;
    const char* expected;
  } cases[] = {
      {sample(kRc, kSend, kOnly | kImmediate | kSolicited | kAckRequest), 5,
       "05f0ffff 00112233 80445566 a1a2a3a4 01020304 05000000"},
      {sample(kRc, kSend, kFirst | kImmediate | kSolicited), 4,
       "0040ffff 00112233 00445566 01020304"},
      {sample(kRc, kSend, kLast | kInvalidate), 2, "1660ffff 00112233 00445566 a1a2a3a4 01020000"},
      {sample(kRc, kWrite, kOnly | kImmediate), 0,
       "0b40ffff 00112233 00445566 71727374 75767778 c1c2c3c4 d1d2d3d4 a1a2a3a4"},
      {sample(kRc, kRead, 0), 0, "0c40ffff 00112233 00445566 71727374 75767778 c1c2c3c4 d1d2d3d4"},
      {sample(kRc, kReadResponse, 0), 4, "0e40ffff 00112233 00445566 01020304"},
      {sample(kRc, kAcknowledge, kAckRequest), 0, "1140ffff 00112233 00445566 1fa2a3a4"},
      {sample(kRc, kAtomicAcknowledge, kOnly), 0,
       "1240ffff 00112233 00445566 1fa2a3a4 81828384 85868788"},
      {sample(kRc, kFlush, kOnly), 0,
       "1c40ffff 00112233 00445566 a1a2a3a4 71727374 75767778 c1c2c3c4 d1d2d3d4"},
      {sample(kRc, kAtomicWrite, kOnly), 8,
       "1d40ffff 00112233 00445566 71727374 75767778 c1c2c3c4 d1d2d3d4 01020304 05060708"},
      {sample(kUc, kWrite, kLast | kAckRequest), 3, "2850ffff 00112233 00445566 01020300"},
      {sample(kUd, kSend, kOnly | kImmediate | kAckRequest), 0,
       "6540ffff 00112233 00445566 c1c2c3c4 00b1b2b3 a1a2a3a4"},
      {sample(kXrc, kCompareSwap, kOnly), 0,
       "b340ffff 00112233 00445566 00e1e2e3 71727374 75767778 c1c2c3c4 81828384 85868788 "
       "91929394 95969798"},
      {sample(kXrc, kReadResponse, kOnly), 0, "b040ffff 00112233 00445566 1fa2a3a4"},
  };
  for (const auto& [packet, length, expected] : cases) {
    const Bytes datagram = encoded(packet, length);
    EXPECT_EQ(words(std::span(datagram).first(datagram.size() - kIcrcSize)), expected);
  }
}

TEST(Codec, DecodesExactlyTheDefinedOpcodesAndEncodesThemBack) {
  std::set<int> expected{0x64, 0x65};
  for (int code = 0; code <= 0x1d; ++code) {
    if (code == 0x15 || (code >= 0x18 && code <= 0x1b)) continue;
    expected.insert({code, 0xa0 | code});
    if (code <= 0x0b) expected.insert(0x20 | code);
  }
  std::set<int> found;
  for (int code = 0; code < 256; ++code) {
    for (size_t size = 0; size <= 64; ++size) {
      Bytes datagram = pattern(size);
      const Bytes bth = encoded(sample(kRc, kSend, kOnly), 0);
      std::copy_n(bth.begin(), std::min(size, kBthSize), datagram.begin());
      if (size > 0) datagram[0] = std::byte(code);
      // The reserved bytes of the XRCETH and the DETH.
      if (size > 12 && code >= 0xa0 && (code < 0xad || code > 0xb2)) datagram[12] = {};
      if (size > 16 && code >> 5 == 3) datagram[16] = {};

      Packet packet;
      const std::byte* payload = decode(datagram, packet);
      if (payload == nullptr) continue;
      found.insert(code);
      Bytes again(kMaxDatagram);
      again.resize(encode(packet, {payload, packet.length}, kIpv4, again.data()));
      Icrc(kIpv4).seal(datagram, 0);
      ASSERT_EQ(words(again), words(datagram));
    }
  }
  EXPECT_EQ(found, expected);
}

TEST(Codec, RefusesMalformedPackets) {
  const auto with = [](Bytes datagram, size_t offset, int value) {
    datagram[offset] = std::byte(value);
    return datagram;
  };
  const auto sized = [](Bytes datagram, size_t size) {
    datagram.resize(size);
    return datagram;
  };
  const Bytes send = encoded(sample(kRc, kSend, kOnly), 4);
  EXPECT_TRUE(accepted(with(send, 2, 0x7f))) << "a limited member's P_Key";
  EXPECT_TRUE(accepted(sized(send, 16 + 4096)));
  EXPECT_FALSE(accepted(sized(send, 16 + 4100))) << "over the largest MTU";
  EXPECT_FALSE(accepted(sized(send, 21))) << "not whole words";
  EXPECT_FALSE(accepted(with(send, 1, 0x41))) << "version 1";
  EXPECT_FALSE(accepted(with(send, 3, 0xfe))) << "another partition";
  EXPECT_FALSE(accepted(with(sized(send, 16), 1, 0x10))) << "padding but no payload";
  EXPECT_FALSE(accepted(with(with(send, 0, 0x01), 1, 0x10))) << "padding in a middle packet";
  EXPECT_FALSE(accepted(sized(encoded(sample(kRc, kAcknowledge, 0), 0), 24))) << "an ACK's payload";
  EXPECT_FALSE(accepted(sized(encoded(sample(kRc, kWrite, kOnly), 0), 28))) << "a short RETH";
  EXPECT_FALSE(accepted(encoded(sample(kRc, kAtomicWrite, kOnly), 4)));
}

// The value is Scapy's.
TEST(Icrc, IsTheSameOnEveryPlatform) {
  const Bytes datagram = encoded(sample(kRc, kSend, kOnly), 1021);
  EXPECT_EQ(words(std::span(datagram).last(kIcrcSize)), "ec7a8908");
}

TEST(Icrc, RecoversTheIdentificationAtEverySize) {
  Icrc icrc(kIpv4);
  for (size_t length = 0; length <= kMaxMtu; length += 4) {
    Bytes datagram = encoded(sample(kXrc, kWrite, kOnly | kImmediate), length);
    const auto identification = static_cast<uint16_t>(length * 4099 + 1);
    icrc.seal(datagram, identification);
    ASSERT_EQ(icrc.verify(datagram, 7), identification);
  }
}

TEST(Icrc, CatchesEveryFlippedBitButTheCongestionBits) {
  for (const Flow& flow : {kIpv4, kIpv6}) {
    Bytes datagram = encoded(sample(kRc, kSend, kOnly), 64, flow);
    for (size_t bit = 0; bit < datagram.size() * 8; ++bit) {
      datagram[bit / 8] ^= std::byte(1 << bit % 8);
      EXPECT_EQ(Icrc(flow).verify(datagram, 0).has_value(), bit / 8 == 4) << bit;
      datagram[bit / 8] ^= std::byte(1 << bit % 8);
    }
    EXPECT_FALSE(Icrc({flow.destination, flow.source}).verify(datagram, 0));
    EXPECT_FALSE(Icrc({flow.source, flow.destination, 0xc000}).verify(datagram, 0));
  }
}

TEST(Run, SplitsAcrossThePsnWrapAndStopsWhereTheLinkDoes) {
  Packet run = send_run(0xffffff, 2049);
  run.flags |= kImmediate | kAckRequest;
  std::vector<std::tuple<uint32_t, uint32_t, int>> seen;
  size_t room = 3;
  const auto take = [&](const Packet& packet) {
    if (room == 0) return Sent::kBlocked;
    --room;
    seen.emplace_back(packet.psn.value(), packet.length, packet.flags);
    return Sent::kYes;
  };
  EXPECT_EQ(transmit_singly(run, take), Sent::kYes);
  EXPECT_EQ(seen,
            (decltype(seen){
                {0xffffff, 1024, kFirst}, {0, 1024, 0}, {1, 1, kLast | kImmediate | kAckRequest}}));
  EXPECT_EQ(transmit_singly(run, take), Sent::kBlocked);
  EXPECT_EQ(run.length, 2049U);

  room = 2;
  EXPECT_EQ(transmit_singly(run, take), Sent::kYes);
  EXPECT_EQ(run.length, 2048U);
  EXPECT_FALSE(run.has(kLast));
}

}  // namespace
}  // namespace uroce::device
