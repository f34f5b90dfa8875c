"""rdma-core's own suite, unmodified, as Debian's python3-pyverbs ships it."""
import gzip
import re
from pathlib import Path

SHIPPED = Path("/usr/share/doc/rdma-core/tests")
VENDORS = re.compile("mlx5|efa|cuda")
TESTS = 170
LEAST_PASSES = 139

# The only tests that may skip, by a pattern for their names, each with its reason.
SKIPS = {
    r"test_mr\.DmaBuf": "10 need a GPU and dma-buf, which is out of scope",
    r"test_qp\..*_raw_qp(?!.*illegal)": "5 need raw packet QPs, which are out of scope",
    r"test_flow\.": "5 need flow steering, which is out of scope",
    r"test_rss_traffic\.": "1 needs raw packet QPs and RSS",
    r"test_tag_matching\.": "4 need tag matching, which is out of scope",
    r"test_shared_pd\.|test_import_dm": "2 import objects, which live in one process here",
    r"_huge_": "3 need huge pages, which the machine must have reserved",
    r"test_query_gid_ex_bad_flow": "1 needs an empty GID entry, and the table has none",
}


def unpack(directory):
    """Returns the names of the vendor-neutral modules."""
    directory.mkdir()
    for path in SHIPPED.glob("*.py*"):
        text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        (directory / path.name.removesuffix(".gz")).write_bytes(text)
    names = sorted(path.stem for path in directory.glob("test_*.py"))
    return [name for name in names if not VENDORS.search(name)]


def test_suite(make_pair):
    # The connection manager's tests skip on a device that has no interface.
    node = make_pair("ipv4").server
    modules = unpack(node.host.directory / "tests")
    log = node.run("/usr/bin/python3", "tests/run_tests.py", "--verbose", *modules,
                   timeout=400).stderr
    reports = re.split(r"^\w+ \(tests\.([\w.]+)\)", log, flags=re.MULTILINE)[1:]
    outcomes = dict(zip(reports[::2], reports[1::2]))
    skipped = [name for name, text in outcomes.items() if "skipped '" in text]

    assert f"Ran {TESTS} tests" in log and f"OK (skipped={len(skipped)})" in log
    assert [name for name in skipped if not re.search("|".join(SKIPS), name)] == []
    assert TESTS - len(skipped) >= LEAST_PASSES
