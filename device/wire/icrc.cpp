// A CRC is linear: changing bytes changes it by their difference times a power of x, modulo its
// polynomial. That lets one pass over the datagram serve, whatever the identification.
#include "device/wire/icrc.h"

#ifdef UROCE_HAVE_ISAL
#include <isa-l/crc.h>
#else
#include <libdeflate.h>
#endif

#include <array>

#include "device/wire/codec.h"
#include "device/wire/ip_headers.h"

namespace uroce::device {
namespace {

uint32_t crc32(uint32_t crc, const std::byte* data, size_t size) {
#ifdef UROCE_HAVE_ISAL
  return crc32_gzip_refl(crc, reinterpret_cast<const unsigned char*>(data), size);
#else
  return libdeflate_crc32(crc, data, size);
#endif
}

// Polynomials are reflected: the top bit is the constant term.
constexpr uint32_t kPolynomial = 0xedb88320;
constexpr uint32_t kOne = 1U << 31;

constexpr uint32_t times_x(uint32_t value) { return (value >> 1) ^ (-(value & 1) & kPolynomial); }
constexpr uint32_t over_x(uint32_t value) {
  return (value & kOne) != 0 ? (value ^ kPolynomial) << 1 | 1 : value << 1;
}

// What a difference becomes `bytes` later, or what it was that much earlier.
constexpr uint32_t move(uint32_t difference, int bytes) {
  for (int bit = 0; bit < bytes * 8; ++bit) difference = times_x(difference);
  for (int bit = 0; bit > bytes * 8; --bit) difference = over_x(difference);
  return difference;
}

constexpr uint32_t multiply(uint32_t left, uint32_t right) {
  uint32_t product = 0;
  for (; left != 0; left <<= 1, right = times_x(right)) product ^= -(left >> 31) & right;
  return product;
}

// What each value of the byte at `offset` from the BTH adds to the CRC at the BTH's start.
constexpr std::array<uint32_t, 256> effects_of_byte(int offset) {
  std::array<uint32_t, 256> effects{};
  for (uint32_t value = 1; value < effects.size(); ++value) {
    const uint32_t rest = value & (value - 1);
    effects[value] = rest == 0 ? move(value, -offset) : effects[rest] ^ effects[value ^ rest];
  }
  return effects;
}

constexpr std::byte kRcFlush{0x1c};
constexpr size_t kFlushHeaders = 32;

constexpr int kIdentificationOffset = -24;
constexpr int kMaskedOffset = 4;  // the congestion bits, which switches may set
constexpr auto kIdentificationHigh = effects_of_byte(kIdentificationOffset);
constexpr auto kIdentificationLow = effects_of_byte(kIdentificationOffset + 1);
constexpr auto kMasked = effects_of_byte(kMaskedOffset);

// For each count of words before the ICRC, what takes a difference back to the identification.
constexpr auto kRewinds = [] {
  std::array<uint32_t, kMaxDatagram / 4> rewinds{move(kOne, kIdentificationOffset)};
  for (size_t words = 1; words < rewinds.size(); ++words) {
    rewinds[words] = move(rewinds[words - 1], -4);
  }
  return rewinds;
}();

uint32_t prefix_crc(const Flow& flow, size_t size) {
  constexpr size_t kLrhSize = 8;  // InfiniBand's link header counts as ones
  std::byte prefix[kLrhSize + kMaxIpHeaders];
  std::memset(prefix, 0xff, kLrhSize);
  const size_t headers = write_masked_ip_headers({flow.source, flow.destination},
                                                 {flow.source_port}, size, prefix + kLrhSize);
  return crc32(0, prefix, kLrhSize + headers);
}

}  // namespace

uint32_t Icrc::compute(std::span<const std::byte> datagram, uint16_t identification) {
  const size_t size = datagram.size();
  Prefix& prefix = prefixes_[(size / 4 + size / 16) % std::size(prefixes_)];
  if (prefix.size != size) prefix = {size, prefix_crc(flow_, size)};

  uint32_t crc = prefix.crc ^ kMasked[std::to_integer<uint8_t>(~datagram[kMaskedOffset])];
  if (ipv4_) {
    crc ^= kIdentificationHigh[identification >> 8] ^ kIdentificationLow[identification & 0xff];
  }
  return crc32(crc, datagram.data(), size - kIcrcSize);
}

void Icrc::seal(std::span<std::byte> datagram, uint16_t identification) {
  const Le32 icrc(compute(datagram, identification));
  std::memcpy(datagram.last(kIcrcSize).data(), &icrc, kIcrcSize);
}

// `crc` is what the ICRC would be if the identification were `likely`.
std::optional<uint16_t> Icrc::search(std::span<const std::byte> datagram, uint32_t crc,
                                     uint16_t likely) const {
  const uint32_t icrc = stored(datagram);
  const size_t covered = datagram.size() - kIcrcSize;
  const auto found = explain(crc ^ icrc, covered, likely);
  if (found || datagram[0] != kRcFlush || covered != kFlushHeaders) return found;
  // rxe takes a flush's headers for its payload too, and so covers them twice.
  return explain(crc32(crc, datagram.data(), covered) ^ icrc, 2 * covered, likely);
}

std::optional<uint16_t> Icrc::explain(uint32_t difference, size_t covered, uint16_t likely) const {
  if (!ipv4_ && difference != 0) return std::nullopt;
  const uint32_t cause = multiply(difference, kRewinds[covered / 4]);
  if (cause > 0xffff) return std::nullopt;
  return likely ^ byte_swap(static_cast<uint16_t>(cause));
}

}  // namespace uroce::device
