"""Running a command with process_vm_readv and process_vm_writev denied, as Ubuntu has them."""
_SCRIPT = """
import errno, os, seccomp, sys
rules = seccomp.SyscallFilter(seccomp.ALLOW)
for call in ("process_vm_readv", "process_vm_writev"):
    rules.add_rule(seccomp.ERRNO(errno.EPERM), call)
rules.load()
os.execvp(sys.argv[1], sys.argv[1:])
"""

PREFIX = ["/usr/bin/python3", "-c", _SCRIPT]
