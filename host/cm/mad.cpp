#include "host/cm/mad.h"

namespace uroce::cm {
namespace {

constexpr size_t kIpv4Offset = 12;

Gid pack(Gid address) {
  if (address.is_ipv4()) address.bytes[10] = address.bytes[11] = 0;
  return address;
}

}  // namespace

IpHeader::IpHeader(const Gid& source, uint16_t source_port, const Gid& destination)
    : version_(0),
      ip_version_(destination.is_ipv4() ? 0x40 : 0x60),
      source_port_(source_port),
      source_(pack(source)),
      destination_(pack(destination)) {}

bool IpHeader::is_valid() const {
  return version_ == 0 && (ip_version_ >> 4 == 4 || ip_version_ >> 4 == 6);
}

Gid IpHeader::unpack(const Gid& field) const {
  return ip_version_ >> 4 == 4 ? Gid::from_ipv4(&field.bytes[kIpv4Offset]) : field;
}

bool Mad::is_valid() const {
  return base_version_ == 1 && management_class_ == kCmClass && class_version_ == 2 &&
         method_ == kSendMethod && attribute() >= Attribute::kReq &&
         attribute() <= Attribute::kSidrRep;
}

}  // namespace uroce::cm
