#include "tests/verbs/support/session.h"

#include <gtest/gtest.h>
#include <sys/wait.h>

namespace verbs_test {

Session::Session(const Settings& given, Channel& to_other) : End(given), channel_(to_other) {
  channel_.tell({be64toh(gid.global.subnet_prefix), be64toh(gid.global.interface_id)});
  const auto [prefix, id] = channel_.hear();
  other_gid.global = {htobe64(prefix), htobe64(id)};
  if (settings.busy) idle_cq_ = make_cq(1);
}

bool Session::requester_turn(Where where) {
  meet(where);
  return settings.requester;
}

uint64_t Session::exchange(uint64_t mine, Where where) {
  return exchange(Remote{mine}, where).addr;
}

uint32_t Session::from_responder(uint32_t mine, Where where) {
  const uint64_t theirs = exchange(mine, where);
  return settings.requester ? theirs : mine;
}

Remote Session::exchange(Remote mine, Where where) {
  channel_.tell({mine.addr, mine.rkey});
  if (settings.busy) await([&] { return idle_cq_.is_empty() && channel_.has_news(); }, where);
  const auto [addr, rkey] = channel_.hear(where);
  return {addr, static_cast<uint32_t>(rkey)};
}

Buffer& Session::make_sink(size_t size, unsigned access, Where where) {
  Buffer& buffer = make_buffer(size, access, where);
  buffer.other = exchange({address_of(buffer.data), buffer.mr->rkey}, where);
  return buffer;
}

Buffer& Session::make_source(size_t size, unsigned access, Where where) {
  Buffer& buffer = make_sink(size, access, where);
  buffer.fill();
  meet(where);
  return buffer;
}

void Session::join(Qp& qp, const Path& path, Where where) {
  qp.other_qpn = exchange(qp.verbs->qp_num, where);
  bring_up(qp, path, where);
  meet(where);
}

Qp Session::connect(const QpSpec& spec, const Path& path, Where where) {
  Qp qp = make_qp(spec, where);
  join(qp, path, where);
  return qp;
}

pid_t Session::fork_session(const std::function<void(Session&)>& body) {
  Channel channel = channel_.another();
  const pid_t child = fork();
  if (child < 0) give_up("cannot fork");
  if (child > 0) return child;
  try {
    Session session(settings, channel);
    body(session);
    session.finish(testing::Test::HasFailure());
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
  _exit(testing::Test::HasFailure() ? 1 : 0);
}

void Session::expect_success_of(pid_t child, Where where) {
  int status = 0;
  if (waitpid(child, &status, 0) != child || status != 0) give_up("a child failed", where);
}

void Session::finish(bool failed) {
  channel_.finish(failed);
  close();
}

}  // namespace verbs_test
