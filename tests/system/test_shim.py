"""The preloaded shim, and the view of sysfs that it shows."""
import os
import re
import resource
import signal

import pytest

from harness import command, netns
from harness.process import wait_until

DEVICE = "/sys/class/infiniband/uroce0"
PORT = f"{DEVICE}/ports/1"


def python(node, script, **options):
    return node.run("python3", "-c", script, **options)


def test_the_shim_needs_only_libc_and_overrides_no_verb(host, tree):
    shim, = tree.glob("lib*/**/liburoce-preload.so")
    assert re.findall(r"NEEDED +(\S+)", host.run("objdump", "-p", shim).stdout) == ["libc.so.6"]
    symbols = host.run("nm", "-D", "--defined-only", shim).stdout
    assert " write\n" in symbols and not re.search(" (ibv|rdma)_", symbols)


def test_every_way_to_a_path_finds_the_device(node):
    script = f"""if True:
        import ctypes
        libc = ctypes.CDLL(None)
        path, here = b"{DEVICE}", -100
        out = ctypes.create_string_buffer(4096)
        calls = dict(access=(path, 4), eaccess=(path, 4), euidaccess=(path, 4), chdir=(path,),
                     faccessat=(here, path, 4, 0), statx=(here, path, 0, 0, out),
                     readlink=(path + b"/device/net/lo", out, 99))
        finders = dict(opendir=(path,), realpath=(path, None), __realpath_chk=(path, out, 4096),
                       canonicalize_file_name=(path,))
        for bits in "", "64":
            for name, arguments in {{
                    "open%s": (path, 0), "__open%s_2": (path, 0), "openat%s": (here, path, 0),
                    "__openat%s_2": (here, path, 0), "stat%s": (path, out), "lstat%s": (path, out),
                    "fstatat%s": (here, path, out, 0), "__xstat%s": (1, path, out),
                    "__lxstat%s": (1, path, out), "__fxstatat%s": (1, here, path, out, 0),
                    "scandir%s": (path, out, None, None)}}.items():
                calls[name % bits] = arguments
            finders["fopen" + bits] = (path + b"/node_guid", b"r")
        for name in finders:
            libc[name].restype = ctypes.c_void_p
        print([name for name, arguments in calls.items() if libc[name](*arguments) < 0],
              [name for name, arguments in finders.items() if not libc[name](*arguments)])"""
    assert python(node, script).stdout == "[] []\n"


def test_the_paths_that_programs_hard_code(make_pair):
    node = make_pair("ipv4").server
    files = [f"{PORT}/{name}" for name in (
        "gids/0", "gids/1", "gids/2", "gids/3", "gid_attrs/types/1", "gid_attrs/ndevs/2", "pkeys/0",
        "state", "link_layer")]
    assert node.run("cat", *files).stdout.splitlines() == [
        "0000:0000:0000:0000:0000:ffff:c633:6401", "0000:0000:0000:0000:0000:ffff:c633:6401",
        "2001:0db8:0001:0000:0000:0000:0000:0001", "0000:0000:0000:0000:0000:0000:0000:0000",
        "RoCE v2", "net0", "0xffff", "4: ACTIVE", "Ethernet"]
    script = f"""ls {DEVICE}/device/net/; cat $(realpath {DEVICE})/node_type
                 for node in /dev/infiniband/*; do test -c $node -a -w $node && echo $node; done"""
    assert node.run("bash", "-ec", script).stdout.split() == [
        "net0", "1:", "CA", "/dev/infiniband/rdma_cm", "/dev/infiniband/uverbs900"]
    listing = node.run("ls", "-lR", "/sys/class/infiniband", "/dev/infiniband")
    assert "gid_attrs" in listing.stdout and listing.stderr == ""


def test_the_local_device_has_loopback_twice_and_then_follows_the_host(make_pair):
    host = make_pair("ipv4").server.host
    script = f"""show() {{ for i in 0 1 2 3; do
                     echo $(cut -c31- {PORT}/gids/$i) $(cat {PORT}/gid_attrs/ndevs/$i); done; }}
                 show; ip address add 203.0.113.9/24 dev net0; show"""
    start = ["7f00:0001 lo", "7f00:0001 lo", "c633:6401 net0"]
    assert host.run("uroce", "run", "sh", "-c", script, uid=0).stdout.splitlines() == [
        *start, "0000:0001 lo", *start, "cb00:7109 net0"]


def test_each_interface_gets_a_device_with_its_own_guid(host):
    host.ip(*(f"link add {name} address 02:00:00:00:00:07 type veth peer name {name}-peer"
              for name in ("one", "two")), *netns.interface_setup("one", 1, 1500),
            *netns.interface_setup("two", 1, 1500, subnet=1))
    listed = host.run("uroce", "run", "--netdev", "one", "--netdev=two,one", "ibv_devices")
    assert dict(re.findall(r"(uroce\d)\s+(\w+)", listed.stdout)) == {
        "uroce0": "000000fffe000007", "uroce1": "000000fffd000007"}


def test_the_kernels_devices_stay_visible(make_pair):
    listed = make_pair("rxe").server.run("uroce", "run", "ibv_devinfo").stdout
    assert sorted(re.findall(r"hca_id:\s+(\w+)", listed)) == ["rxe0", "uroce0"]
    assert listed.count("PORT_ACTIVE") == 2


def test_starting_the_broker_does_not_disturb_the_program(host):
    script = f"""if True:
        import os, signal
        signal.signal(signal.SIGCHLD, lambda *_: print("SIGCHLD"))
        os.register_at_fork(before=lambda: print("fork handler"))
        output, write_end = os.pipe()
        os.set_inheritable(write_end, True)
        before = os.listdir("/proc/self/fd")
        print(os.path.isdir("{DEVICE}"), os.listdir("/proc/self/fd") == before)
        os.close(write_end)
        print(os.read(output, 1), repr(open(f"/proc/self/task/{{os.getpid()}}/children").read()))"""
    result = host.run("python3", "-c", script, env=command.environment(host))
    assert (result.stdout, result.stderr) == ("True True\nb'' ''\n", "")
    wait_until(lambda: not command.leftovers(host), "everything to go")


@pytest.mark.parametrize("debugger", [
    ["valgrind", "-q"], ["gdb", "-batch", "-ex", "run", "--args"]])
def test_a_program_under_a_debugger_can_start_the_broker(host, debugger):
    result = host.run(*debugger, "cat", f"{DEVICE}/node_type", env=command.environment(host))
    assert "1: CA" in result.stdout and "New Thread" not in result.stdout
    assert "uroce" not in result.stderr and "WARNING" not in result.stderr


def test_a_program_with_no_standard_descriptors_can_start_the_broker(host):
    script = f"import os; os.closerange(0, 3); os._exit(7 * os.path.isdir('{DEVICE}'))"
    assert host.run("python3", "-c", script, env=command.environment(host), check=False).status == 7


def test_a_claimed_number_is_let_go_however_it_is_closed(node):
    script = """if True:
        import ctypes, os, stat, subprocess
        def is_device(fd):
            return stat.S_ISCHR(os.fstat(fd).st_mode)
        libc = ctypes.CDLL("libc.so.6")
        for close in os.close, lambda fd: os.closerange(fd, fd + 1), libc.close:
            fd = os.open("/dev/infiniband/rdma_cm", os.O_RDWR)
            subprocess.run("true")
            assert is_device(fd)
            close(fd)
            file = os.memfd_create("file")
            os.dup2(file, fd)
            print(is_device(fd), os.write(fd, b"data"), os.pread(fd, 9, 0))"""
    assert python(node, script).stdout == "False 4 b'data'\n" * 3


@pytest.mark.parametrize("state", ["size=4k", "size=64k", "ro"])
def test_a_full_dev_shm(host, node, state):
    host.run("mount", "-o", f"remount,{state}", "/dev/shm", uid=0)
    view = node.run("env", "--chdir", DEVICE, "pwd").stdout.strip()
    assert view.startswith("/tmp/")
    wait_until(lambda: not command.leftovers(host), "everything to go")
    assert not os.path.exists(view)


def test_what_has_taken_the_name_of_a_view_is_left_alone(host, node):
    command.keep_broker(node)
    view = node.run("env", "--chdir", DEVICE, "pwd").stdout.strip().removesuffix(DEVICE)
    assert view.startswith("/dev/shm/uroce-view-")
    host.run("sh", "-ec", 'rm -r "$0"; mkdir "$0"; touch "$0/kept"', view)
    command.kill_broker(host, signal.SIGTERM)
    assert host.run("ls", view).stdout == "kept\n"


def test_a_broker_with_other_mounts_is_still_of_use(host, node):
    command.keep_broker(node)
    script = f"""mount -t tmpfs tmpfs /dev/shm
                 exec setpriv --reuid={netns.USER.pw_uid} uroce run ibv_devices"""
    assert "uroce0" in host.run("unshare", "--mount", "sh", "-ec", script, uid=0).stdout


def test_running_out_of_descriptors_is_an_error_at_every_step(node):
    script = f"""if True:
        import ctypes, os, resource
        verbs = ctypes.CDLL("libibverbs.so.1")
        verbs.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)
        verbs.ibv_open_device.restype = ctypes.c_void_p
        device = ctypes.c_void_p(verbs.ibv_get_device_list(None)[0])
        before = os.listdir("/proc/self/fd")
        for limit in range(3, 100):
            resource.setrlimit({resource.RLIMIT_NOFILE}, (limit, 100))
            if verbs.ibv_open_device(device):
                print("opened", limit > 4)
                break
            resource.setrlimit({resource.RLIMIT_NOFILE}, (100, 100))
            assert os.listdir("/proc/self/fd") == before, limit"""
    result = python(node, script)
    assert result.stdout == "opened True\n"
    assert "Too many open files" in result.stderr
