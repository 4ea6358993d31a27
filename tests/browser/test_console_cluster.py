"""The web console behind a cluster's front."""

import pytest
from harness.fronts import EVEN, ask, one_on_each

pytestmark = pytest.mark.modes("system")


def test_the_list_names_a_runner_whose_sandboxes_are_left_out(browser, new_cluster):
    cluster = new_cluster(config=EVEN)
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
