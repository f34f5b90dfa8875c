"""Many threads on one context. CI also runs this under ThreadSanitizer."""
import pytest


@pytest.mark.parametrize("options", [[], ["--explain"]], ids=["plain", "explain"])
def test_threads_post_poll_arm_register_and_destroy(node, options):
    node.options = options
    assert node.run("thread_stress", 24, timeout=200).stdout == f"{4 * 24 * 100} messages\n"
