#include "host/cm/protocol.h"

#include <netinet/in.h>

#include <algorithm>
#include <cerrno>
#include <random>

#include "common/unix_socket.h"

namespace uroce::cm {
namespace {

constexpr size_t kBatch = 32;

struct Message {
  Le64 stride;
  Record records[kBatch];
};
static_assert(std::has_unique_object_representations_v<Message>);

// Constructing a whole batch would cost more than sending one record.
struct alignas(Message) Buffer {
  std::byte bytes[sizeof(Message)];
};
constexpr size_t kHeader = offsetof(Message, records);

}  // namespace

bool send_records(int socket, std::vector<Record>& records) {
  const Le64 stride(sizeof(Record));
  Buffer buffer;
  std::memcpy(buffer.bytes, &stride, kHeader);
  size_t sent = 0;
  while (sent < records.size()) {
    const size_t count = std::min(kBatch, records.size() - sent);
    std::memcpy(buffer.bytes + kHeader, &records[sent], count * sizeof(Record));
    if (!send_message(socket, std::span(buffer.bytes, kHeader + count * sizeof(Record)))) break;
    sent += count;
  }
  records.erase(records.begin(), records.begin() + static_cast<ptrdiff_t>(sent));
  return records.empty();
}

Receipt receive_records(int socket, std::vector<Record>& records) {
  Buffer buffer;
  ssize_t size = receive_message(socket, buffer.bytes);
  // A peer that left something unread resets the connection, ahead of its last messages.
  if (size < 0 && errno == ECONNRESET) size = receive_message(socket, buffer.bytes);
  if (size < 0 && errno == EAGAIN) return Receipt::kNothing;
  if (size < static_cast<ssize_t>(kHeader)) return Receipt::kEnd;
  Le64 header;
  std::memcpy(&header, buffer.bytes, kHeader);
  const uint64_t stride = header.get();
  if (stride < sizeof(Record) || (size - kHeader) % stride != 0) return Receipt::kEnd;
  records.resize((size - kHeader) / stride);
  for (size_t i = 0; i < records.size(); ++i) {
    std::memcpy(&records[i], buffer.bytes + kHeader + i * stride, sizeof(Record));
  }
  return Receipt::kRecords;
}

uint64_t make_seed() {
  std::random_device entropy;
  return uint64_t{entropy()} << 32 | entropy();
}

Gid wildcard(bool ipv4) { return ipv4 ? Gid::from_ipv4(&in6addr_any) : Gid{}; }

bool is_wildcard(const Gid& address) { return address == wildcard(address.is_ipv4()); }

bool is_loopback(const Gid& address) {
  return address.is_ipv4() ? address.bytes[12] == IN_LOOPBACKNET
                           : address == Gid::from_ipv6(&in6addr_loopback);
}

}  // namespace uroce::cm
