#include "device/shm/connection.h"

#include <cerrno>

#include "common/error.h"
#include "common/unix_socket.h"

namespace uroce::device {

Connection::Rings::Rings(const Endpoint& own, int file, bool made_here)
    : mapping(Mapping::shared(file, 2 * sizeof(Ring))),
      out(mapping.as<Ring>()[made_here ? 0 : 1]),
      in(mapping.as<Ring>()[made_here ? 1 : 0]),
      producer(out, own.uses_ack_packets),
      consumer(in, own.counters, own.uses_ack_packets) {
  mapping.keep_from_children();
}

Connection::Connection(const Endpoint& own, uint32_t id, Fd socket,
                       std::optional<Slot> connected_to)
    : number(id),
      was_made_here(connected_to.has_value()),
      own_(own),
      socket_(std::move(socket)),
      peer_copy_(own.directory.layout().lanes[own.lane].copies[id]) {
  // Its last user may have died in a copy.
  peer_copy_ = {};
  if (!connected_to) return;
  slot_ = *connected_to;
  const Fd file = make_shared_file("uroce-rings", 2 * sizeof(Ring));
  rings_.emplace(own, file.get(), true);
  greet(file.get());
}

void Connection::greet(int rings) {
  const Hello hello{Le32(Hello::kVersion), Le32(raw(own_.slot)), Le32(own_.lane), Le32(number)};
  const int fds[]{own_.directory.fd(), own_.directory.waker(), rings};
  // A peer that has already gone may have left datagrams in the rings.
  if (!send_message(fd(), bytes_of(hello), {fds, rings >= 0 ? 3U : 2U}) && errno != EPIPE) {
    fail_errno("greet a peer");
  }
}

bool Connection::on_hello(const Hello& hello, std::vector<Fd>& fds) {
  if (hello.version.get() != Hello::kVersion) {
    say_once("a peer on this host runs another version of uroce; run both with the same one");
    return false;
  }
  if (peer_ || fds.size() != (rings_ ? 2U : 3U) || hello.slot.get() >= kSlots) return false;
  peer_.emplace(hello, std::move(fds[0]), std::move(fds[1]), own_.directory.layout());
  const bool has_greeted = rings_.has_value();
  if (has_greeted) {
    // Frames written until now went unannounced.
    peer_->ring();
  } else {
    slot_ = Slot{hello.slot.get()};
    rings_.emplace(own_, fds[2].get(), false);
  }
  // First, as a connection whose greeting fails is in use until the peer hangs up.
  peer_->watch(rings_->out.is_polled);
  if (!has_greeted) greet(-1);
  rings_->consumer.take_loans(*peer_, peer_copy_, fd());
  return true;
}

bool Connection::on_readable() {
  Hello hello{};
  std::vector<Fd> fds;
  const ssize_t size = receive_message(fd(), writable_bytes_of(hello), &fds);
  if (size < 0 && errno == EMFILE) fail_errno("take a peer's descriptors");
  return size < 0 ? errno == EAGAIN || errno == EINTR
                  : size == sizeof hello && on_hello(hello, fds);
}

void Connection::recall(Qpn source) {
  producer().recall(source);
  // A read that was answered must succeed, even if a later request has ended the QP.
  const auto is_request = [&](const Loan& loan) {
    return loan.source == source && !loan.is_response;
  };
  if (producer().lender.revoke(is_request)) await_copy(peer_copy_, fd());
}

void Connection::recall(const std::byte* memory, uint64_t length, Qpn ended) {
  producer().lender.revoke([&](const Loan& loan) {
    return loan.source == ended ||
           (loan.memory >= memory && static_cast<uint64_t>(loan.memory - memory) < length);
  });
  await_copy(peer_copy_, fd());
}

void Connection::abandon() noexcept {
  socket_.reset();
  if (peer_) peer_->abandon();
}

}  // namespace uroce::device
