#include "device/shm/loans.h"

#include "common/biased_lock.h"
#include "common/clock.h"

namespace uroce::device {
namespace {

constexpr uint32_t kLeastToShare = 48 << 10;
constexpr uint32_t kLeastFront = 24;
constexpr uint32_t kMostFront = 44;
constexpr uint32_t kPage = 4096;
// Several times what the half takes, so the lender has lost its CPU.
constexpr Nanos kLongestHelp = 2 * kMillisecond;
// The owner cancels whatever copy it finds slow, also one that is still allowed.
constexpr int kPullTries = 4;

uint64_t share_state(uint32_t first, Share::Stage stage) { return uint64_t{first} << 32 | stage; }

}  // namespace

bool Lender::lend(uint32_t index, const Loan& loan) {
  Frame& frame = ring_.frame(index);
  const std::byte* tail = loan.memory + loan.length - Frame::kLoanTail;
  if (!guarded_copy(frame.loan_tail(), tail, Frame::kLoanTail)) return false;
  frame.data_offset().set(reinterpret_cast<uintptr_t>(loan.memory));
  loans_[index % Ring::kFrames] = loan;
  ++count_;
  return true;
}

void Lender::settle(uint32_t first, uint32_t end) {
  for (uint32_t index = first; index != end && count_ != 0; ++index) {
    if (std::exchange(loans_[index % Ring::kFrames].memory, nullptr) != nullptr) --count_;
  }
}

bool Lender::help(Peer& peer) {
  Share& share = ring_.share;
  const uint64_t offer = share.state.load();
  const auto first = static_cast<uint32_t>(offer >> 32);
  const uint64_t taken = share_state(first, Share::kTaken);
  if (offer != share_state(first, Share::kOffered) || !peer.may_copy() ||
      !share.state.replace(offer, taken)) {
    return false;
  }
  const uint32_t count = std::min(share.count.get(), kMostCopyRanges);
  const uint32_t front = std::clamp(share.front.get(), kLeastFront, kMostFront);
  std::array<iovec, kMostCopyRanges> local;
  std::array<iovec, kMostCopyRanges> remote;
  bool done = true;
  for (uint32_t i = 0; i < count && done; ++i) {
    const Loan& loan = loans_[(first + i) % Ring::kFrames];
    done = loan.memory != nullptr;
    const auto [start, size] = Borrower::bounds(Borrower::Part::kBack, loan.length, front);
    if (done) local[i] = {loan.memory + start, size};
    remote[i] = remote_range(share.destinations[i].get() + start, size);
  }
  done = done && peer.transfer(Peer::kWrite, {local.data(), count}, {remote.data(), count},
                               [&] { return share.state.load(__ATOMIC_SEQ_CST) == taken; });
  share.state.replace(taken, share_state(first, done ? Share::kDone : Share::kIdle));
  return true;
}

Borrower::Borrower(Ring& ring, Peer& peer, CopyRecord& helper, int socket)
    : ring_(ring), peer_(peer), helper_(helper), socket_(socket) {
  ring_.takes_loans.store(peer.may_copy() ? 1 : 0);
}

std::byte* Borrower::scratch() {
  if (scratch_.size() == 0) scratch_ = Mapping::anonymous(kLongestLoan);
  return scratch_.as();
}

// A part's offset and size.
std::pair<uint32_t, uint32_t> Borrower::bounds(Part part, uint32_t length, uint32_t front) {
  const uint32_t middle = (length / 64 * front) & -kPage;
  const uint32_t start = part == Part::kBack ? middle : 0;
  return {start, (part == Part::kFront ? middle : length - Frame::kLoanTail) - start};
}

bool Borrower::pull(uint32_t first, std::span<const Piece> pieces, Part part) {
  std::array<iovec, kMostCopyRanges> local;
  std::array<iovec, kMostCopyRanges> remote;
  for (size_t i = 0; i < pieces.size(); ++i) {
    const auto [start, size] = bounds(part, pieces[i].length, front_);
    local[i] = {pieces[i].destination + start, size};
    remote[i] = remote_range(pieces[i].source + start, size);
  }
  const auto still_lent = [&] {
    for (uint32_t i = 0; i < pieces.size(); ++i) {
      Frame& frame = ring_.frame(first + i);
      if (frame.data_offset().load(__ATOMIC_SEQ_CST) == 0) return false;
    }
    return true;
  };
  for (int tries = 0; tries < kPullTries && peer_.may_copy(); ++tries) {
    if (peer_.transfer(Peer::kRead, {local.data(), pieces.size()}, {remote.data(), pieces.size()},
                       still_lent)) {
      return true;
    }
  }
  if (!peer_.may_copy()) ring_.takes_loans.store(0);
  return false;
}

// True if the lender has copied the back half. Either way, it writes nothing afterwards.
bool Borrower::await_help(uint32_t first) {
  Le64& state = ring_.share.state;
  const uint64_t taken = share_state(first, Share::kTaken);
  const Nanos deadline = monotonic_now() + kLongestHelp;
  while (state.load() == taken && monotonic_now() < deadline) cpu_relax();
  const uint64_t last = state.exchange(share_state(first, Share::kIdle));
  if (last == taken) await_copy(helper_, socket_);
  return last == share_state(first, Share::kDone);
}

bool Borrower::fetch(uint32_t first, std::span<const Piece> pieces) {
  uint32_t total = 0;
  for (const Piece& piece : pieces) total += piece.length;
  if (total < kLeastToShare) return pull(first, pieces, Part::kWhole);
  Share& share = ring_.share;
  share.front.set(front_);
  share.count.set(static_cast<uint32_t>(pieces.size()));
  for (size_t i = 0; i < pieces.size(); ++i) {
    share.destinations[i].set(reinterpret_cast<uintptr_t>(pieces[i].destination));
  }
  share.state.exchange(share_state(first, Share::kOffered));
  if (!peer_.is_polling()) peer_.ring();
  const bool has_front = pull(first, pieces, Part::kFront);
  const bool was_first = share.state.load() == share_state(first, Share::kTaken);
  const bool has_back = await_help(first);
  const bool done = has_front && (has_back || pull(first, pieces, Part::kBack));
  if (has_back) front_ = std::clamp(was_first ? front_ + 1 : front_ - 1, kLeastFront, kMostFront);
  return done;
}

}  // namespace uroce::device
