"""Usage: echo.py server|client ADDRESS. The server returns each message that it gets."""
import os
import sys

from pyverbs import cm_enums
from pyverbs.cmid import CMID, AddrInfo
from pyverbs.qp import QPCap, QPInitAttr

SIZE = 65536
ROUNDS = 20


def endpoint(**where):
    return CMID(creator=AddrInfo(port_space=cm_enums.RDMA_PS_TCP, **where),
                qp_init_attr=QPInitAttr(cap=QPCap(max_recv_wr=1), sq_sig_all=1))


def send(connection, outbox, message):
    outbox.write(message, SIZE)
    connection.post_send(outbox)
    assert connection.get_send_comp().status == 0


def receive(connection, inbox):
    assert connection.get_recv_comp().status == 0
    message = inbox.read(SIZE, 0)
    connection.post_recv(inbox)
    return message


role, address = sys.argv[1:]
if role == "server":
    listener = endpoint(src=address, src_service="7471", flags=cm_enums.RAI_PASSIVE)
    listener.listen()
    print("listening")
    connection = listener.get_request()
else:
    connection = endpoint(dst=address, dst_service="7471")
inbox, outbox = connection.reg_msgs(SIZE), connection.reg_msgs(SIZE)
connection.post_recv(inbox)

if role == "server":
    connection.accept()
    for _ in range(ROUNDS):
        send(connection, outbox, receive(connection, inbox))
else:
    connection.connect()
    for _ in range(ROUNDS):
        message = os.urandom(SIZE)
        send(connection, outbox, message)
        assert receive(connection, inbox) == message
    print(ROUNDS, "messages came back intact")
