// Whatever decode() accepts lies within the datagram, and is encoded back to the same packet.
#include <cstdlib>
#include <vector>

#include "common/endian.h"
#include "device/wire/codec.h"

namespace {

using namespace uroce;
using namespace uroce::device;

void require(bool condition) {
  if (!condition) std::abort();
}

std::vector<std::byte> reencode(std::span<const std::byte> datagram, const Flow& flow) {
  Packet packet;
  const std::byte* payload = decode(datagram, packet);
  if (payload == nullptr) return {};
  require(payload + packet.length + kIcrcSize <= datagram.data() + datagram.size());
  std::vector<std::byte> again(datagram.size());
  require(encode(packet, {payload, packet.length}, flow, again.data()) == again.size());
  return again;
}

// rxe's ICRC of a flush goes on over its headers a second time.
bool is_as_rxe_seals(std::span<const std::byte> datagram, std::span<const std::byte> sealed) {
  Le32 icrc;
  std::memcpy(&icrc, sealed.last(kIcrcSize).data(), kIcrcSize);
  uint32_t crc = ~icrc.get();
  for (const std::byte byte : datagram.first(datagram.size() - kIcrcSize)) {
    crc ^= std::to_integer<uint32_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (-(crc & 1) & 0xedb88320);
  }
  icrc.set(~crc);
  return std::memcmp(&icrc, datagram.last(kIcrcSize).data(), kIcrcSize) == 0;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto datagram = std::as_bytes(std::span(data, size));
  const Flow flow{Gid::from_ipv4("\xc6\x33\x64\x01"), Gid::from_ipv4("\xc6\x33\x64\x02")};
  const auto again = reencode(datagram, flow);
  if (again.empty()) return 0;
  require(reencode(again, flow) == again);

  Icrc icrc(flow);
  require(icrc.verify(again, data[size - 1]) == 0);
  if (const auto identification = icrc.verify(datagram, 0)) {
    std::vector<std::byte> sealed(datagram.begin(), datagram.end());
    icrc.seal(sealed, *identification);
    Packet packet;
    decode(datagram, packet);
    const bool is_ours = std::memcmp(sealed.data(), data, size) == 0;
    require(is_ours ||
            (packet.operation == Operation::kFlush && is_as_rxe_seals(datagram, sealed)));
  }
  return 0;
}
