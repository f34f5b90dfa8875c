"""Tools, not readers, catch a missed or misplaced byte swap: sparse in C, the compiler in C++."""
import subprocess

import pytest

PROGRAM = """
#include <infiniband/urocedv.h>
void convert(struct ibv_wc* wc, const struct urocedv_cqe* cqe, struct urocedv_send_wqe* wqe);
void convert(struct ibv_wc* wc, const struct urocedv_cqe* cqe, struct urocedv_send_wqe* wqe) {
  %s
}
"""
STATEMENT_LINE = 5

RIGHT = ("wc->imm_data = urocedv_imm_from_desc(cqe->immediate); "
         "wqe->length = urocedv_to_le32(wc->byte_len);")
WRONG = {
    "raw-immediate": "wc->imm_data = cqe->immediate;",
    "be32toh-of-immediate": "wc->imm_data = be32toh(cqe->immediate);",
    "host-integer-in-descriptor": "wqe->length = wc->byte_len;",
}


@pytest.fixture(params=["c", "cpp"])
def check(request, source, tmp_path):
    def run(statement):
        path = tmp_path / f"convert.{request.param}"
        path.write_text(PROGRAM % statement)
        tool = ([source / "examples/sparse.sh"] if request.param == "c" else
                ["c++", "-fsyntax-only", "-I", source / "include"])
        return subprocess.run([*tool, path], capture_output=True, text=True)

    return run


def test_right_conversions_pass(check):
    result = check(RIGHT)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("mistake", WRONG)
def test_mistake_is_rejected(check, mistake):
    result = check(WRONG[mistake])
    assert result.returncode != 0
    assert f":{STATEMENT_LINE}:" in result.stderr
    assert "restricted __le32" in result.stderr or "urocedv_le32" in result.stderr


def test_a_header_that_cannot_be_read_fails(check):
    result = check("\n#include <no/such/header.h>")
    assert result.returncode != 0
    assert "no/such/header.h" in result.stderr


def test_ninja_sparse_passes_without_a_warning(build):
    commands = subprocess.check_output(["ninja", "-C", build, "-t", "commands", "sparse"],
                                       text=True)
    assert "urocedv_loopback.c" in commands
    # Running ninja itself as root would leave it owning files in the build tree.
    result = subprocess.run(["sh", "-e"], input=commands, capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
