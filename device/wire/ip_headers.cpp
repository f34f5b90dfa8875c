#include "device/wire/ip_headers.h"

#include <netinet/in.h>
#include <netinet/ip.h>

#include "device/wire/fields.h"

namespace uroce::device {
namespace {

constexpr size_t kIpv4Size = 20;
constexpr size_t kIpv4ChecksumOffset = 10;
constexpr size_t kUdpSize = 8;

size_t write(const Route& route, IpFields fields, size_t size, uint16_t checksum, std::byte* to) {
  const auto udp_length = static_cast<uint16_t>(kUdpSize + size);
  FieldWriter out(to);
  if (route.destination.is_ipv4()) {
    out.put<uint16_t>(0x4500 | route.traffic_class);
    out.put<uint16_t>(kIpv4Size + udp_length);
    out.put<uint16_t>(fields.identification);
    out.put<uint16_t>(IP_DF);
    out.put<uint16_t>(route.hop_limit << 8 | IPPROTO_UDP);
    out.put<uint16_t>(checksum);
    out.put_bytes(&route.source.bytes[12], 4);
    out.put_bytes(&route.destination.bytes[12], 4);
  } else {
    out.put<uint32_t>(6U << 28 | route.traffic_class << 20 | (route.flow_label & kFlowLabelMask));
    out.put<uint16_t>(udp_length);
    out.put<uint16_t>(IPPROTO_UDP << 8 | route.hop_limit);
    out.put_bytes(route.source.bytes.data(), 16);
    out.put_bytes(route.destination.bytes.data(), 16);
  }
  out.put<uint16_t>(fields.source_port);
  out.put<uint16_t>(kRocePort);
  out.put<uint16_t>(udp_length);
  out.put<uint16_t>(checksum);
  return out.position() - to;
}

void set_ipv4_checksum(std::byte* header) {
  FieldReader in(header);
  uint32_t sum = 0;
  for (size_t done = 0; done < kIpv4Size; done += 2) sum += in.get<uint16_t>();
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
  FieldWriter(header + kIpv4ChecksumOffset).put<uint16_t>(~sum);
}

}  // namespace

size_t write_ip_headers(const Route& route, IpFields fields, size_t size, std::byte* to) {
  const size_t written = write(route, fields, size, 0, to);
  if (route.destination.is_ipv4()) set_ipv4_checksum(to);
  return written;
}

size_t write_masked_ip_headers(Route route, IpFields fields, size_t size, std::byte* to) {
  route.flow_label = kFlowLabelMask;
  route.traffic_class = route.hop_limit = 0xff;
  return write(route, fields, size, 0xffff, to);
}

}  // namespace uroce::device
