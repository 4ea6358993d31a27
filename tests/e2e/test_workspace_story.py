"""A developer who is not root has an agent fix a bug in their Node project, and takes the fix."""

import json
import shutil
from contextlib import closing

import pytest
from harness import Edge, Project, Sandbox, eventually, require
from harness.instance import ALICE, GROUP

PACKAGE = {
    "name": "shop",
    "version": "1.0.0",
    "scripts": {"test": "node test.js", "start": "node server.js"},
    "dependencies": {"cents": "file:vendor/cents"},
}
COMMITTED = {
    ".gitignore": ".env\nnode_modules/\n",
    "package.json": json.dumps(PACKAGE),
    "vendor/cents/package.json": '{"name": "cents", "version": "1.0.0"}',
    "vendor/cents/index.js": "module.exports = (cents) => (cents / 100).toFixed(2);\n",
    "price.js": """\
const format = require("cents");

exports.total = (items) => items.reduce((sum, item) => sum - item, 0);

// How a total is shown.

exports.show = (items) => format(exports.total(items));
""",
    "server.js": """\
const { show } = require("./price");
require("http").createServer((_, reply) => reply.end(show([150, 250]))).listen(3000);
""",
}
UNCOMMITTED = {
    "test.js": 'require("assert").strictEqual(require("./price").total([1, 2]), 3);\n',
    ".env": "STRIPE_KEY=sk_live_1234\n",
    "node_modules/stale/index.js": "",
}


@pytest.mark.modes("system", "rootless")
def test_a_bug_is_fixed_tested_shown_and_applied(new_instance, mode):
    require(shutil.which("npm"), "npm")
    instance = new_instance({} if mode.rootless else {"socket_group": str(GROUP)})
    edge = Edge(instance)
    with closing(Project(instance, "shop", None if mode.rootless else ALICE)) as project:
        assert project.uid != 0
        project.commit(COMMITTED)
        project.write_all(UNCOMMITTED)
        project.succeed("install", "claude")
        before = project.snapshot(git=True)

        entry = json.loads(project.read(".mcp.json"))["mcpServers"]["paddock"]
        assert entry["command"] == str(instance.program)
        assert entry["args"] == ["mcp", "--workspace", str(project.path)]
        client = project.connect(env=entry["env"])
        first = client.call("exec", command="npm install --offline --no-audit && git status -s")
        assert first["exit_code"] == 0 and "?? test.js" in first["stdout"], first
        assert {".env", "node_modules/"} <= set(first["left_out"])
        agent = Sandbox(client, first["sandbox"])
        assert agent.exec("grep -rs sk_live /workspace /var/lib/paddock")["stdout"] == ""

        assert agent.exec("npm test")["exit_code"] == 1
        agent.call("file_edit", path="price.js", old_text="sum - item", new_text="sum + item")
        agent.run("npm test")
        agent.spawn("npm start")
        eventually(lambda: 3000 in agent.info()["ports"], "the server to listen")
        url = agent.call("preview_link", port=3000)["url"]
        assert edge.get(url).text == "4.00"

        instance.kill("daemon")
        agent.run("echo 'Totals add up.' > NOTES.md && npm test")
        assert edge.get(url).text == "4.00"
        assert "paddock apply" in agent.fail("workspace_apply").text
        assert "+exports.total = (items) => items.reduce((sum, item) => sum + item" in (
            project.succeed("diff")
        )
        assert project.snapshot(git=True) == before

        project.write("price.js", COMMITTED["price.js"].replace("=> format(", '=> "$" + format('))
        assert agent.run("node -p 'require(\"./price\").show([5])'") == "$0.05\n"
        project.succeed("apply")

        after = project.snapshot(git=True)
        changed = {name for name in {*before, *after} if before.get(name) != after.get(name)}
        assert changed == {"price.js", "NOTES.md", "package-lock.json"}
        assert "sum + item" in project.read("price.js") and '"$" +' in project.read("price.js")
        agent.call("sandbox_delete")
