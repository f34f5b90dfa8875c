/* One end of a connection, which prints what happens to it.
 *   cm_peer serve ADDRESS PORT           answers any number of clients, until it is killed
 *   cm_peer connect ADDRESS PORT STEP... connects, then takes each step:
 *     ping        sends a message, and waits for its echo
 *     pause       waits for a line of input
 *     fork        leaves a child that outlives it
 *     disconnect  disconnects, and waits until that is done
 *     hold        waits for the server to disconnect
 */
#include <errno.h>
#include <poll.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct rdma_event_channel* channel;
static struct ibv_cq* cq;
static struct ibv_mr* region;
static char message[8];

static void check(int result, const char* what) {
  if (result == 0) return;
  printf("%s: %s\n", what, strerror(errno));
  exit(1);
}

static struct rdma_cm_event next_event(void) {
  struct rdma_cm_event* event = NULL;
  check(rdma_get_cm_event(channel, &event), "get an event");
  const struct rdma_cm_event copy = *event;
  rdma_ack_cm_event(event);
  printf("%s %d\n", rdma_event_str(copy.event) + strlen("RDMA_CM_EVENT_"), copy.status);
  return copy;
}

static void expect(enum rdma_cm_event_type type) {
  if (next_event().event != type) exit(1);
}

static void post_receive(struct rdma_cm_id* id) {
  check(rdma_post_recv(id, id, message, sizeof message, region), "post a receive");
}

static void post_send(struct rdma_cm_id* id, const char* text) {
  check(rdma_post_send(id, NULL, (void*)text, sizeof message, NULL, IBV_SEND_INLINE), "send");
}

static void make_qp(struct rdma_cm_id* id) {
  if (cq == NULL) {
    cq = ibv_create_cq(id->verbs, 256, NULL, NULL, 0);
    region = rdma_reg_msgs(id, message, sizeof message);
  }
  check(cq == NULL || region == NULL, "make a CQ and a region");
  struct ibv_qp_init_attr attr = {
      .send_cq = cq, .recv_cq = cq, .cap = {16, 16, 1, 1, sizeof message}, .qp_type = IBV_QPT_RC};
  check(rdma_create_qp(id, NULL, &attr), "make a QP");
  post_receive(id);
}

/* The id that a message has come for, if one has. */
static struct rdma_cm_id* poll_message(void) {
  struct ibv_wc completion;
  if (cq == NULL || ibv_poll_cq(cq, 1, &completion) != 1) return NULL;
  if (completion.status != IBV_WC_SUCCESS) return NULL;
  struct rdma_cm_id* id = (struct rdma_cm_id*)(uintptr_t)completion.wr_id;
  printf("got %.7s\n", message);
  post_receive(id);
  return id;
}

static void serve(struct rdma_cm_id* listener, const struct rdma_addrinfo* address) {
  check(rdma_bind_addr(listener, address->ai_src_addr), "bind");
  check(rdma_listen(listener, 0), "listen");
  puts("listening");
  for (;;) {
    struct rdma_cm_id* sender = poll_message();
    if (sender != NULL) post_send(sender, "pong\0\0\0");
    struct pollfd events = {channel->fd, POLLIN, 0};
    if (poll(&events, 1, 2) != 1) continue;
    const struct rdma_cm_event event = next_event();
    if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
      make_qp(event.id);
      check(rdma_accept(event.id, NULL), "accept");
    } else if (event.event == RDMA_CM_EVENT_DISCONNECTED) {
      check(rdma_disconnect(event.id), "disconnect");
    }
  }
}

static void take_step(struct rdma_cm_id* id, const char* step) {
  if (strcmp(step, "ping") == 0) {
    post_send(id, "ping\0\0\0");
    while (poll_message() == NULL) usleep(1000);
  } else if (strcmp(step, "pause") == 0) {
    puts("paused");
    check(getchar() != '\n', "read a line");
  } else if (strcmp(step, "fork") == 0) {
    if (fork() == 0) pause();
  } else {
    if (strcmp(step, "disconnect") == 0) check(rdma_disconnect(id), "disconnect");
    expect(RDMA_CM_EVENT_DISCONNECTED);
  }
}

int main(int argc, char** argv) {
  if (argc < 4) return 2;
  setlinebuf(stdout);
  const int is_server = strcmp(argv[1], "serve") == 0;
  const struct rdma_addrinfo hints = {.ai_flags = is_server ? RAI_PASSIVE : 0,
                                      .ai_port_space = RDMA_PS_TCP};
  static struct rdma_addrinfo* address;
  static struct rdma_cm_id* id;
  check(rdma_getaddrinfo(argv[2], argv[3], &hints, &address), "parse the address");
  channel = rdma_create_event_channel();
  check(channel == NULL || rdma_create_id(channel, &id, NULL, RDMA_PS_TCP), "make an id");
  if (is_server) serve(id, address);

  check(rdma_resolve_addr(id, NULL, address->ai_dst_addr, 60000), "resolve the address");
  expect(RDMA_CM_EVENT_ADDR_RESOLVED);
  check(rdma_resolve_route(id, 60000), "resolve the route");
  expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
  make_qp(id);
  check(rdma_connect(id, NULL), "connect");
  expect(RDMA_CM_EVENT_ESTABLISHED);
  for (int i = 4; i < argc; ++i) take_step(id, argv[i]);
  return 0;
}
