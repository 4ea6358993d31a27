"""The web console behind a cluster's front."""

from contextlib import closing

import pytest
from driver import MODE
from harness.cluster import Cluster
from harness.fronts import EVEN, ask, one_on_each


@pytest.fixture
def cluster():
    with closing(Cluster(MODE, config=EVEN)) as cluster:
        yield cluster


def test_the_list_names_a_runner_whose_sandboxes_are_left_out(browser, cluster):
    lost, spared = one_on_each(cluster, cluster.front.http())
    link = ask(cluster.front, cluster.tokens["alice"], {"open": "console", "action": "link"})
    browser.open(link["url"])
    browser.expect(f"[data-sandbox='{lost.id}']")

    cluster.runners[0].crash()
    assert cluster.runners[0].address in browser.text(".failure .problem")
    browser.expect(f"[data-sandbox='{spared.id}']")

    cluster.runners[0].start()
    browser.expect(f"[data-sandbox='{lost.id}']")
    assert browser.text(".failure") == ""
