#include "device/tap/capture.h"

#include <fcntl.h>
#include <net/ethernet.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "common/error.h"
#include "device/tap/pcap_encoder.h"
#include "device/wire/codec.h"
#include "device/wire/fields.h"

namespace uroce::device {
namespace {

Fd open_file(const std::string& path, int flags) {
  // Without O_NONBLOCK, opening a device could hang.
  Fd file(checked(open(path.c_str(), O_RDWR | O_APPEND | O_CLOEXEC | O_NONBLOCK | flags, 0600),
                  "open the capture file " + path));
  struct stat status {};
  checked(fstat(file.get(), &status), "examine " + path);
  if (!S_ISREG(status.st_mode)) fail(EINVAL, "the capture file {} is not a regular file", path);
  return file;
}

// One write to a file that is open for appending is never mixed with another's.
bool append(const Fd& file, std::span<const std::byte> bytes) {
  const iovec part{const_cast<std::byte*>(bytes.data()), bytes.size()};
  return write_quietly(file.get(), {&part, 1}) == static_cast<ssize_t>(bytes.size());
}

// A socket shows no MAC addresses, so these are made from the IP addresses.
std::byte* write_ethernet_header(const Route& route, std::byte* to) {
  FieldWriter out(to);
  for (const Gid* gid : {&route.destination, &route.source}) {
    out.put<uint16_t>(gid->is_multicast() ? 0x0300 : 0x0200);
    out.put_bytes(&gid->bytes[12], 4);
  }
  out.put<uint16_t>(route.destination.is_ipv4() ? ETHERTYPE_IP : ETHERTYPE_IPV6);
  return out.position();
}

std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace

void Capture::start_file(const std::string& path) {
  const PcapEncoder encoder;
  if (!append(open_file(path, O_CREAT | O_TRUNC), encoder.file_header())) {
    fail_errno("write to the capture file " + path);
  }
}

Capture::Capture(const std::string& path) : Capture(open_file(path, 0)) {}

Capture::Capture(Fd file) : file_(std::move(file)), encoder_(std::make_unique<PcapEncoder>()) {
  const std::string_view ours = as_text(encoder_->file_header());
  std::string found(ours.size(), '\0');
  checked(pread(file_.get(), found.data(), found.size(), 0), "read the capture file");
  if (found != ours) {
    fail(EINVAL, "the capture file was not started by a uroce command of this byte order");
  }
}

Capture::~Capture() = default;

void Capture::record(const Route& route, std::span<const std::byte> datagram, IpFields fields) {
  if (!file_ || repeats_multicast(route, datagram)) return;
  std::byte frame[ETHER_HDR_LEN + kMaxIpHeaders + kMaxDatagram];
  std::byte* at = write_ethernet_header(route, frame);
  at += write_ip_headers(route, fields, datagram.size(), at);
  const size_t length = (at - frame) + datagram.size();
  at = std::copy_n(datagram.begin(), std::min(datagram.size(), kMaxDatagram), at);
  errno = ENOSPC;  // the cause of a short write
  if (!append(file_, encoder_->record({frame, at}, length))) {
    say_once(fmt::format("the capture ends here: {}", std::strerror(errno)));
    file_.reset();
  }
}

// A multicast packet is sent once to the wire, and once to each lane that has joined its group.
bool Capture::repeats_multicast(const Route& route, std::span<const std::byte> datagram) {
  if (!route.destination.is_multicast() || datagram.size() < kIcrcSize) return false;
  const std::string_view packet = as_text(datagram.first(datagram.size() - kIcrcSize));
  if (route.destination == last_group_ && packet == last_multicast_) return true;
  last_group_ = route.destination;
  last_multicast_ = packet;
  return false;
}

void Capture::record_received(const Route& route, std::span<const std::byte> datagram,
                              IpFields fields) {
  if (!route.destination.is_multicast() || lock(route.destination, F_WRLCK)) {
    record(route, datagram, fields);
  }
}

void Capture::leave(const Gid& group) { lock(group, F_UNLCK); }

// An advisory lock on one byte stands for the group, and ends with its holder.
bool Capture::lock(const Gid& group, short type) {
  uint32_t hash = 0;
  for (const uint8_t byte : group.bytes) hash = hash * 257 + byte;
  struct flock64 range {
    .l_type = type, .l_whence = SEEK_SET, .l_start = hash, .l_len = 1
  };
  return fcntl64(file_.get(), F_OFD_SETLK, &range) == 0;
}

}  // namespace uroce::device
