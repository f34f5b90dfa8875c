// The invariant CRC that ends a RoCEv2 datagram. It also covers the IP and UDP headers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "common/endian.h"
#include "common/gid.h"
#include "common/numbers.h"

namespace uroce::device {

constexpr size_t kIcrcSize = 4;

// What the ICRC covers of the network headers, but for the lengths and the identification.
struct Flow {
  Gid source;
  Gid destination;
  uint16_t source_port = kRocePort;

  bool operator==(const Flow&) const = default;
};

// A datagram here is a UDP payload that decode() accepts.
class Icrc {
 public:
  Icrc() = default;
  explicit Icrc(const Flow& flow) : flow_(flow), ipv4_(flow.destination.is_ipv4()) {}
  void follow(const Flow& flow) {
    if (flow != flow_) *this = Icrc(flow);
  }

  // Fills the datagram's last four bytes. An unconnected socket that sets Don't Fragment gives a
  // lone datagram the IPv4 identification 0, and the segments of one send 0, 1, 2 and so on.
  void seal(std::span<std::byte> datagram, uint16_t identification);

  // A UDP socket hides the identification, so this finds the one that makes the ICRC right, if
  // any. It is quickest if that is `likely`. IPv6 has none, and gets `likely` back.
  std::optional<uint16_t> verify(std::span<const std::byte> datagram, uint16_t likely) {
    const uint32_t crc = compute(datagram, likely);
    if (crc == stored(datagram)) [[likely]]
      return likely;
    return search(datagram, crc, likely);
  }

 private:
  static uint32_t stored(std::span<const std::byte> datagram) {
    Le32 icrc;
    std::memcpy(&icrc, datagram.last(kIcrcSize).data(), kIcrcSize);
    return icrc.get();
  }
  uint32_t compute(std::span<const std::byte> datagram, uint16_t identification);
  std::optional<uint16_t> search(std::span<const std::byte> datagram, uint32_t crc,
                                 uint16_t likely) const;
  // The identification that accounts for a difference in the CRC after `covered` bytes.
  std::optional<uint16_t> explain(uint32_t difference, size_t covered, uint16_t likely) const;

  // The CRC of the network headers, for a datagram's size.
  struct Prefix {
    size_t size = 0;
    uint32_t crc = 0;
  };

  Flow flow_;
  bool ipv4_ = false;
  Prefix prefixes_[4];
};

}  // namespace uroce::device
