#include "device/wire/socket.h"

#include <netinet/udp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "common/endian.h"
#include "common/error.h"
#include "device/wire/ip_headers.h"

namespace uroce::device {
namespace {

// Only <linux/in6.h> names these two, and it clashes with libc.
constexpr int kIpv6FlowInfo = 11;
constexpr int kIpv6AutoFlowLabel = 70;
constexpr int kBufferSize = 4 << 20;  // the kernel lowers it to the host's cap

int set_option(int socket, int level, int name, int value) {
  return setsockopt(socket, level, name, &value, sizeof value);
}

template <typename T>
void add_control(msghdr& message, int level, int type, const T& value) {
  std::byte* at = static_cast<std::byte*>(message.msg_control) + message.msg_controllen;
  std::memset(at, 0, CMSG_SPACE(sizeof value));
  auto* header = reinterpret_cast<cmsghdr*>(at);
  header->cmsg_len = CMSG_LEN(sizeof value);
  header->cmsg_level = level;
  header->cmsg_type = type;
  std::memcpy(CMSG_DATA(header), &value, sizeof value);
  message.msg_controllen += CMSG_SPACE(sizeof value);
}

template <typename T>
T control_value(const cmsghdr* header) {
  T value;
  std::memcpy(&value, CMSG_DATA(header), sizeof value);
  return value;
}

void read_control(const cmsghdr* header, Postmark& postmark) {
  const auto is = [&](int level, int type) {
    return header->cmsg_level == level && header->cmsg_type == type;
  };
  Route& route = postmark.route;
  if (is(SOL_IPV6, IPV6_PKTINFO)) {
    route.destination = Gid::from_ipv6(CMSG_DATA(header));
  } else if (is(SOL_UDP, UDP_GRO)) {
    postmark.segment = control_value<int>(header);
  } else if (is(SOL_IP, IP_TTL) || is(SOL_IPV6, IPV6_HOPLIMIT)) {
    route.hop_limit = static_cast<uint8_t>(control_value<int>(header));
  } else if (is(SOL_IP, IP_TOS)) {
    route.traffic_class = control_value<uint8_t>(header);
  } else if (is(SOL_IPV6, kIpv6FlowInfo)) {
    const uint32_t word = control_value<Be32>(header).get();
    route.traffic_class = static_cast<uint8_t>(word >> 20);
    route.flow_label = word & kFlowLabelMask;
  }
}

// The call for one message is the quicker.
int transfer(long one, long many, int socket, std::span<mmsghdr> messages, int flags) {
  flags |= MSG_DONTWAIT;
  if (messages.size() > 1) {
    return static_cast<int>(
        syscall(many, socket, messages.data(), messages.size(), flags, nullptr));
  }
  const long length = syscall(one, socket, &messages[0].msg_hdr, flags);
  messages[0].msg_len = static_cast<unsigned>(length);
  return length < 0 ? -1 : 1;
}

}  // namespace

void configure_socket(int socket) {
  constexpr int kOptions[][3] = {
      {SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO},
      {SOL_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO},
      // The device delivers multicast within the host itself.
      {SOL_IP, IP_MULTICAST_LOOP, 0},
      {SOL_IPV6, IPV6_MULTICAST_LOOP, 0},
      // RoCEv2 leaves the UDP checksum 0, even over IPv6.
      {SOL_UDP, UDP_NO_CHECK6_RX, 1},
      {SOL_IPV6, IPV6_RECVPKTINFO, 1},  // for IPv4 too
  };
  for (const auto& [level, name, value] : kOptions) {
    checked(set_option(socket, level, name, value), "set up the RoCEv2 socket");
  }
  uncork(socket);  // its last owner may have died in the middle of a send
  set_option(socket, SOL_IPV6, kIpv6AutoFlowLabel, 0);  // qemu-user lacks it, and nothing needs it
  report_marks(socket, true);
}

void report_marks(int socket, bool wanted) {
  constexpr int kOptions[][2] = {{SOL_IP, IP_RECVTTL},
                                 {SOL_IP, IP_RECVTOS},
                                 {SOL_IPV6, IPV6_RECVHOPLIMIT},
                                 {SOL_IPV6, kIpv6FlowInfo}};
  for (const auto& [level, name] : kOptions) set_option(socket, level, name, wanted ? 1 : 0);
}

uint32_t enlarge_socket(int socket) {
  constexpr std::string_view kAction = "size the RoCEv2 socket's buffers";
  checked(set_option(socket, SOL_UDP, UDP_GRO, kSegmentation ? 1 : 0), kAction);
  checked(set_option(socket, SOL_SOCKET, SO_SNDBUF, kBufferSize), kAction);
  checked(set_option(socket, SOL_SOCKET, SO_RCVBUF, kBufferSize), kAction);
  int size = 0;
  socklen_t length = sizeof size;
  checked(getsockopt(socket, SOL_SOCKET, SO_RCVBUF, &size, &length), kAction);
  return size / 2;  // the other half is for the kernel's own overhead
}

void Marker::mark(int socket, const Route& route) {
  if (suits(route)) return;
  marks_ = marks_of(route);
  const int hops = route.hop_limit != 0 ? route.hop_limit : -1;  // -1 is the host's default
  const bool ipv4 = route.destination.is_ipv4();
  const int level = ipv4 ? SOL_IP : SOL_IPV6;
  set_option(socket, level, ipv4 ? IP_TTL : IPV6_UNICAST_HOPS, hops);
  set_option(socket, level, ipv4 ? IP_MULTICAST_TTL : IPV6_MULTICAST_HOPS, hops);
  set_option(socket, level, ipv4 ? IP_TOS : IPV6_TCLASS, route.traffic_class);
}

msghdr Envelope::incoming(std::span<std::byte> buffer) {
  bytes_ = {buffer.data(), buffer.size()};
  msghdr message{};
  message.msg_name = &peer_;
  message.msg_namelen = sizeof peer_;
  message.msg_iov = &bytes_;
  message.msg_iovlen = 1;
  message.msg_control = control_;
  message.msg_controllen = sizeof control_;
  return message;
}

msghdr Envelope::outgoing(const Route& route, std::span<const std::byte> bytes, uint16_t segment) {
  msghdr message = incoming({const_cast<std::byte*>(bytes.data()), bytes.size()});
  peer_ = {.sin6_family = AF_INET6, .sin6_port = htons(kRocePort)};
  std::memcpy(&peer_.sin6_addr, route.destination.bytes.data(), sizeof peer_.sin6_addr);

  message.msg_controllen = 0;
  in6_pktinfo source{};
  std::memcpy(&source.ipi6_addr, route.source.bytes.data(), sizeof source.ipi6_addr);
  add_control(message, SOL_IPV6, IPV6_PKTINFO, source);
  if (segment != 0) add_control(message, SOL_UDP, UDP_SEGMENT, segment);
  if (route.flow_label != 0 && !route.destination.is_ipv4()) {
    add_control(message, SOL_IPV6, kIpv6FlowInfo, Be32(route.flow_label & kFlowLabelMask));
  }
  return message;
}

Postmark read_postmark(msghdr& message) {
  const auto* peer = static_cast<const sockaddr_in6*>(message.msg_name);
  Postmark postmark{{Gid::from_ipv6(&peer->sin6_addr)}, ntohs(peer->sin6_port)};
  for (cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr;
       header = CMSG_NXTHDR(&message, header)) {
    read_control(header, postmark);
  }
  return postmark;
}

int send_messages(int socket, std::span<mmsghdr> messages, int flags) {
  return transfer(SYS_sendmsg, SYS_sendmmsg, socket, messages, flags);
}

int receive_messages(int socket, std::span<mmsghdr> messages) {
  return transfer(SYS_recvmsg, SYS_recvmmsg, socket, messages, 0);
}

void uncork(int socket) { set_option(socket, SOL_UDP, UDP_CORK, 0); }

bool send_datagram(int socket, const Route& route, std::span<const std::byte> datagram) {
  Marker().mark(socket, route);
  Envelope envelope;
  mmsghdr message{envelope.outgoing(route, datagram, 0), 0};
  return send_messages(socket, {&message, 1}) == 1;
}

void set_membership(int socket, uint32_t ifindex, const Gid& group, bool member) {
  int result = 0;
  if (group.is_ipv4()) {
    ip_mreqn request{.imr_ifindex = static_cast<int>(ifindex)};
    std::memcpy(&request.imr_multiaddr, &group.bytes[12], sizeof request.imr_multiaddr);
    const int name = member ? IP_ADD_MEMBERSHIP : IP_DROP_MEMBERSHIP;
    result = setsockopt(socket, SOL_IP, name, &request, sizeof request);
  } else {
    ipv6_mreq request{.ipv6mr_interface = ifindex};
    std::memcpy(&request.ipv6mr_multiaddr, group.bytes.data(), sizeof request.ipv6mr_multiaddr);
    const int name = member ? IPV6_JOIN_GROUP : IPV6_LEAVE_GROUP;
    result = setsockopt(socket, SOL_IPV6, name, &request, sizeof request);
  }
  // A socket keeps the groups of the process that had it before.
  if (result < 0 && member && errno != EADDRINUSE) fail_errno("join the group " + group.text());
}

}  // namespace uroce::device
