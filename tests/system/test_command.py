"""`uroce run`, `uroce env` and the command's options."""
import re
import shutil
import signal
import socket

import pytest

from harness import command
from harness.process import wait_until

AWKWARD = "a 'b' \"c\" $(touch gotcha) `d` \\ [e,f]"


def message(process):
    """The one line that a refused command prints."""
    assert process.stdout == "" and re.fullmatch("uroce: .*\n", process.stderr), process
    return process.stderr


def test_status_and_arguments_pass_through(host):
    assert host.run("uroce", "run", "sh", "-c", "exit 42", check=False).status == 42
    words = [AWKWARD, "", "--", "--help", "--loss", "stat", "[a,b]"]
    for start in (["--"], [], ["--seed", "1"], ["--explain", "--seed=1", "--"]):
        printed = host.run("uroce", "run", *start, "printf", "%s\n", *words).stdout
        assert printed.splitlines() == words


@pytest.mark.parametrize("options", [
    ["--netdev", "lo", "--loss", "1%", "--delay", "50us", "--"],
    ["--netdev=lo", "--loss=0.01", "--delay=0.05ms"],
    ["--delay", "50 us", "--loss", "1 %", "--netdev", "lo"]])
def test_spellings_of_the_options_agree(host, options):
    printed = host.run("uroce", "run", *options, "printenv", "UROCE_NETDEVS", "UROCE_LOSS",
                       "UROCE_DELAY").stdout
    assert printed.split() == ["lo", "0.01", "50000ns"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGUSR1, signal.SIGKILL])
def test_signals_pass_through_and_nothing_is_left(host, node, number):
    process = command.keep_broker(node)
    assert not command.has_port_4791(host)
    process.send_signal(number)
    assert process.wait(check=False).status == -number
    wait_until(lambda: not command.leftovers(host), "everything to go")


def test_the_command_inherits_nothing_of_ours(host, node):
    script = "ls /proc/$$/fd; exec grep '^Sig[BI]' /proc/self/status"
    assert node.run("sh", "-c", script).stdout == host.run("sh", "-c", script).stdout


@pytest.mark.parametrize("arguments, status, words", [
    (["run", "no-such-program"], 127, "cannot run no-such-program"),
    (["run", "/etc/passwd"], 126, "Permission denied"),
    (["run"], 2, "name a command"),
    (["run", "--netdev", "nope", "true"], 125, "no interface 'nope'; give --netdev one of: lo"),
    (["run", "--netdev", "", "true"], 2, "--netdev takes"),
    (["run", "--netdev", ",", "true"], 2, "--netdev takes"),
    (["run", "--netdev", ",".join("abcdefghijklmnopq"), "true"], 2, "at most 16"),
    (["run", "--loss", "5", "true"], 2, "--loss takes a percentage"),
    (["run", "--reorder=-1%", "true"], 2, "--reorder takes a percentage"),
    (["run", "--delay", "50", "true"], 2, "--delay takes a time of up to 10s with its unit"),
    (["run", "--seed", "x", "true"], 2, "--seed takes a whole number"),
    (["run", "--capture", "/no/such/file", "true"], 125, "/no/such/file"),
    (["run", "--lose", "1%", "true"], 2, "--lose"),
    (["run", "--loss"], 2, "--loss"),
    (["env", "--format", "csv"], 2, "--format takes sh, docker or plain"),
    (["stat", "--interval", "0"], 2, "--interval takes a time above 0"),
    (["stat", "--interval", "soon"], 2, "--interval takes a time"),
    (["link", "sideways"], 2, "link takes down or up"),
    (["link", "down"], 1, "no program"),
    (["walk"], 2, "walk")])
def test_a_mistake_gets_one_message(host, arguments, status, words):
    process = host.run("uroce", *arguments, check=False)
    assert process.status == status and words in message(process)


def test_an_interface_with_no_address_or_no_link(host):
    host.ip("link add one type veth peer name two")
    run = ("uroce", "run", "--netdev", "one", "true")
    assert "ip address add" in message(host.run(*run, check=False))
    host.ip("address add 203.0.113.1/24 dev one")
    assert "ip link set one up" in message(host.run(*run))


@pytest.mark.parametrize("shared", [False, True])
def test_a_busy_port(host, shared):
    with host.entered(), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, shared)
        holder.bind(("0.0.0.0", 4791))
        process = host.run("uroce", "run", "--netdev", "lo", "true", uid=0, check=False)
    assert process.status == 125 and "modprobe -r rdma_rxe" in message(process)


def test_a_program_that_cannot_be_preloaded(host, node):
    assert "is statically linked" in node.run("ldconfig", "--version").stderr
    copy = host.directory / "privileged"
    shutil.copy("/bin/true", copy)
    assert node.run(copy).stderr == ""
    copy.chmod(0o4755)
    assert "is setuid" in message(node.run(copy))


@pytest.mark.parametrize("name", ["run", "env", "stat", "link", "doctor"])
def test_help_has_an_example_and_the_manual_has_every_option(host, source, name):
    text = host.run("uroce", name, "--help").stdout
    assert f"uroce {name}" in text.split("Examples:")[1]
    manual = (source / "docs/man/uroce.1.md").read_text().replace("\\", "")
    assert [option for option in re.findall(r"--[a-z]+", text) if option not in manual] == []


def test_a_tree_works_wherever_it_is_moved(host, tree):
    moved = host.directory / "it's moved $here"
    shutil.copytree(tree, moved, symlinks=True, ignore=shutil.ignore_patterns("tests"))
    (host.directory / "link").symlink_to(moved / "bin/uroce")
    assert "PORT_ACTIVE" in host.run("./link", "run", "ibv_devinfo").stdout
    assert "PORT_ACTIVE" in host.run("sh", "-c", 'eval "$(./link env)"; ibv_devinfo').stdout


def test_other_preloads_are_kept_and_ours_is_not_doubled(host):
    printed = host.run("uroce", "run", "--loss", "1%", "uroce", "run", "env",
                       env={"LD_PRELOAD": "libm.so.6"}).stdout
    assert re.search("^LD_PRELOAD=libm.so.6:[^:]*/liburoce-preload.so$", printed, re.MULTILINE)
    assert "UROCE_LOSS" not in printed


def test_env_keeps_text_as_text(host):
    path = f"{host.directory}/{AWKWARD}"
    script = 'eval "$(uroce env --capture "$1")"; printf %s "$UROCE_CAPTURE"'
    assert host.run("sh", "-c", script, "sh", AWKWARD).stdout == path
    assert [file.name for file in host.directory.iterdir()] == [AWKWARD]
    plain, docker = (host.run("uroce", "env", "--format", name, "--capture", AWKWARD).stdout
                     for name in ("plain", "Docker"))
    assert f"UROCE_CAPTURE={path}\n" in plain
    assert 'ENV UROCE_CAPTURE="%s"\n' % re.sub(r'(["$\\])', r"\\\1", path) in docker
    assert not command.leftovers(host)


def test_env_is_enough_for_a_pingpong(host, node):
    env = command.environment(host)
    server = host.start("ibv_rc_pingpong", "-g", 0, "-c", env=env)
    server.wait_until(lambda: node.listens(18515), "its port")
    assert "1000 iters" in host.run("ibv_rc_pingpong", "-g", 0, "-c", "localhost", env=env).stdout
    server.wait()
    wait_until(lambda: not command.leftovers(host), "everything to go")


@pytest.mark.parametrize("variable, words", [
    ({"UROCE_LOSS": "lots"}, "UROCE_LOSS takes a percentage"),
    ({"UROCE_NETDEVS": "nope"}, "no interface 'nope'"),
    ({"UROCE_DIRECTORY": "/nowhere"}, "cannot run /nowhere/uroce-broker")])
def test_a_bad_variable_is_named(host, variable, words):
    process = host.run("ibv_devices", env=command.environment(host) | variable, check=False)
    assert process.stderr.count(words) == 1 and "uroce0" not in process.stdout


@pytest.mark.parametrize("line, offers", [
    ("uroce d", ["doctor"]), ("uroce run --d", ["--duplicate", "--delay"]),
    ("uroce stat --w", ["--watch"]), ("uroce link d", ["down"]), ("uroce env --netdev l", ["lo"]),
    ("uroce run --loss 1% -- ibv_devin", ["ibv_devinfo"])])
def test_completion(host, source, line, offers):
    script = (source / "tools/uroce.bash").read_text() + """
        COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _uroce uroce; echo "${COMPREPLY[@]}" """
    assert set(host.run("bash", "-c", script, "bash", *line.split()).stdout.split()) == set(offers)


def test_an_address_with_no_grh(make_pair):
    argv = ["ibv_rc_pingpong", "-e"]
    server, _ = make_pair("local").run(argv, [*argv, "localhost"], check=False)
    assert server.status != 0 and len(re.findall("^uroce: .*GRH", server.stderr, re.M)) == 1


def test_two_hosts_that_forgot_netdev(make_pair):
    pair = make_pair("ipv4")
    pair.server.options = pair.client.options = []
    argv = ["ibv_rc_pingpong", "-e", "-g", 0]
    server = pair.server.start(*argv)
    server.wait_until(lambda: pair.server.listens(18515), "its port")
    client = pair.client.run(*argv, pair.server.ipv4, check=False)
    assert client.status != 0
    assert re.search("^uroce: .*--netdev", server.stderr + client.stderr, re.M)
