"""file_link: files, folders and logs in and out over HTTP, and the stream "file" behind it."""

import gzip
import hashlib
import http.client
import io
import json
import os
import re
import shlex
import socket
import struct
import subprocess
import tarfile
from urllib.parse import quote, unquote, urlsplit

import pytest
from harness import HANG_SECONDS, Edge, Sandbox, eventually

MIB = 1 << 20
CONTENT = os.urandom(3 * MIB + 17)
BROKEN_OFF = (http.client.IncompleteRead, ConnectionResetError)
system_only = pytest.mark.modes("system")


def download(sandbox, path, **arguments):
    return sandbox.call("file_link", path=path, **arguments)["url"]


def upload(sandbox, path=None, **arguments):
    return sandbox.call("file_link", direction="upload", path=path, **arguments)["url"]


def put(edge, url, body):
    response = edge.request("PUT", url, body)
    assert response.status == 200, response.text
    return response.json()


def refusal(response):
    return response.status, response.json()["error"]["message"]


def digest(sandbox, path):
    return sandbox.run(f"sha256sum < {shlex.quote(path)}").split()[0]


def transfers(sandbox):
    """How many file jobs live in the sandbox: keepers' children that have kept their name."""
    rows = [line.split() for line in sandbox.run("ps -eo ppid=,comm=").splitlines()]
    return sum(int(parent) > 1 and name.startswith("paddock") for parent, name, *_ in rows)


def begin_put(edge, url, length, fields=""):
    """A socket on which the head of an upload has been sent."""
    parts = urlsplit(url)
    framing = "Transfer-Encoding: chunked" if length is None else f"Content-Length: {length}"
    client = edge.socket()
    head = f"PUT {parts.path} HTTP/1.1\r\nHost: {parts.netloc}\r\n{framing}\r\n{fields}\r\n"
    client.sendall(head.encode())
    return client


def begin_half(edge, url):
    """An upload of CONTENT that the sandbox has begun, and of which a part is sent."""
    client = begin_put(edge, url, len(CONTENT), "Expect: 100-continue\r\n")
    assert client.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    client.sendall(CONTENT[: 2 * MIB])
    return client


def answer(client):
    with client, http.client.HTTPResponse(client) as response:
        response.begin()
        return response.status, response.read().decode()


def make_tar(*entries, format=tarfile.PAX_FORMAT):
    """Each entry is a name and its content, or a name, a type and a link's target."""
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=format) as tar:
        for name, *rest in entries:
            info = tarfile.TarInfo(name)
            if len(rest) == 2:
                info.type, info.linkname = rest
                tar.addfile(info)
            else:
                info.size = len(rest[0])
                tar.addfile(info, io.BytesIO(rest[0]))
    return out.getvalue()


@pytest.mark.core
def test_a_file_goes_in_and_comes_back_byte_for_byte(sandbox, edge):
    url = upload(sandbox, "new/folders/data.bin")
    assert put(edge, url + "ignored.txt", CONTENT)["bytes"] == len(CONTENT)
    assert digest(sandbox, "new/folders/data.bin") == hashlib.sha256(CONTENT).hexdigest()

    result = sandbox.result("file_link", path="new/folders/data.bin")
    link = result["structuredContent"]
    assert (link["kind"], link["name"], link["size"]) == ("file", "data.bin", len(CONTENT))
    assert link["url"] in result["content"][0]["text"]
    assert edge.get(link["url"]).body == CONTENT
    head = edge.request("HEAD", link["url"])
    assert (head.headers["Content-Length"], head.body) == (str(len(CONTENT)), b"")

    sandbox.run("chmod 750 new/folders/data.bin")
    assert edge.request("POST", url, iter([b"in ", b"chunks"])).status == 200
    assert edge.get(link["url"]).body == b"in chunks"
    put(edge, url, b"")
    assert edge.get(link["url"]).body == b""
    assert sandbox.run("ls -A new/folders; stat -c %a new/folders/*") == "data.bin\n750\n"


@system_only
def test_the_curl_commands_work_as_they_are_given(sandbox, tmp_path):
    def run(command):
        environment = {"PATH": os.environ["PATH"]}
        subprocess.run(command, shell=True, cwd=tmp_path, env=environment, check=True)

    for name in ("plain.csv", "it's $(a) café.csv"):
        (tmp_path / name).write_bytes(CONTENT)
        command = sandbox.call("file_link", direction="upload")["curl"]
        run(command.replace("FILE", shlex.quote(name), 1))
        (tmp_path / name).unlink()
        run(sandbox.call("file_link", path=name)["curl"])
        assert (tmp_path / name).read_bytes() == CONTENT

    run(f"tar cz plain.csv | curl -fT - '{upload(sandbox, 'piped/')}?extract'")
    run(f"tar cf a.tar plain.csv; curl -fT a.tar '{upload(sandbox, 'sent/')}?extract'")
    for folder in ("piped", "sent"):
        run(f"curl -f '{download(sandbox, folder)}' | tar x")
        assert (tmp_path / folder / "plain.csv").read_bytes() == CONTENT


@system_only
def test_odd_names_stay_exact_and_no_browser_renders_a_download(sandbox, edge):
    url = upload(sandbox, "in/")
    for name in ['é "a" +b;%41\\.html', "日本語.svg", "a\r\nSet-Cookie: x", "-rf", "x" * 255]:
        put(edge, url + quote(name), b"<script>")
        headers = edge.get(download(sandbox, f"in/{name}")).headers
        form = r"""attachment; filename="[ !#-\[\]-~]+"; filename\*=UTF-8''(\S+)"""
        assert unquote(re.fullmatch(form, headers["Content-Disposition"])[1]) == name
        assert headers["Content-Type"] == "application/octet-stream"
        assert headers["X-Content-Type-Options"] == "nosniff"
        assert "sandbox" in headers["Content-Security-Policy"]
        assert "Set-Cookie" not in headers

    for name in ["", "..", "%2E%2E", "..%2Fout", "a/b", "a%00b", "%FF", "x" * 256]:
        status, message = refusal(edge.request("PUT", url + name, b"x"))
        assert status == 400 and "name" in message
    assert sandbox.run("ls -A; ls -Aq in | wc -l") == "in\n5\n"


@system_only
def test_ranges(sandbox, edge):
    sandbox.run("printf 0123456789 > digits")
    url = download(sandbox, "digits")

    def get(range, **headers):
        response = edge.get(url, {"Range": f"bytes={range}", **headers})
        return response.status, response.headers["Content-Range"], response.body

    assert get("2-4") == (206, "bytes 2-4/10", b"234")
    assert get("7-") == get("-3") == get("7-99") == (206, "bytes 7-9/10", b"789")
    assert get("-99") == (206, "bytes 0-9/10", b"0123456789")
    assert get("10-")[:2] == get("-0")[:2] == (416, "bytes */10")
    assert get("0-1,3-4") == get("4-2") == (200, None, b"0123456789")

    tag = edge.get(url).headers["ETag"]
    resumed, strictly = {"If-Range": tag}, {"If-Match": f'"other", {tag}'}
    assert get("8-", **strictly) == (206, "bytes 8-9/10", b"89")
    for known in (tag, f"W/{tag}", "*"):
        unchanged = edge.get(url, {"If-None-Match": known})
        assert (unchanged.status, unchanged.headers["ETag"], unchanged.body) == (304, tag, b"")
    assert get("8-", **resumed) == (206, "bytes 8-9/10", b"89")
    sandbox.run("echo another > new; mv new digits")
    assert get("2-", **resumed) == (200, None, b"another\n")
    assert get("2-", **strictly)[0] == 412
    assert edge.get(url, {"If-None-Match": tag}).body == b"another\n"


@system_only
def test_an_upload_with_a_condition_replaces_nothing(sandbox, edge):
    sandbox.run("echo kept > file")
    url = sandbox.call("file_link", path="file", direction="upload")["url"]
    for condition in ({"If-None-Match": "*"}, {"If-Match": '"other"'}):
        assert edge.request("PUT", url, b"new", condition).status == 400
    assert sandbox.run("cat file") == "kept\n"


TREE = """
    set -e; long=$(printf 'd%.0s' {1..150}); mkdir -p tree/empty tree/$long; cd tree
    head -c 700001 /dev/urandom > $long/"long é $(printf 'n%.0s' {1..120})"
    echo run > run.sh; chmod 751 run.sh; ln run.sh twin; : > nothing; echo x > $'raw\\xff\\n'
    ln -s /etc/shadow outward; ln -s $(printf 't%.0s' {1..200}) long-link
    chmod 700 empty; touch -hd @1000000000 * .; touch -d @-86400 nothing
"""
LISTING = """
    cd {} && find . -printf '%p %y %m %Ts %l\\n' -type f -printf '%p %n\\n' | LC_ALL=C sort | md5sum
    find . -type f -exec md5sum {{}} + | LC_ALL=C sort | md5sum
"""


def test_a_folder_comes_as_a_tar_that_others_read(sandbox, edge):
    sandbox.run(TREE)
    expected = sandbox.run(LISTING.format("tree"))
    sandbox.run("mkfifo tree/fifo; touch -d @1000000000 tree")
    link = sandbox.call("file_link", path="tree/")
    assert (link["kind"], link["name"]) == ("folder", "tree.tar")
    assert sandbox.call("file_link", path=".")["name"] == "workspace.tar"

    archive = edge.get(link["url"], {"Range": "bytes=5-"}).body
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        assert len(tar.getnames()) == 10 and "tree/fifo" not in tar.getnames()
        assert tar.getmember("tree/outward").linkname == "/etc/shadow"
        assert tar.extractfile("tree/twin").read() == b"run\n"
    put(edge, upload(sandbox, "tree.tar"), archive)
    sandbox.run("mkdir gnu; tar -C gnu -xpf tree.tar")
    assert sandbox.run(LISTING.format("gnu/tree")) == expected


def test_tars_of_each_format_are_unpacked(sandbox, edge):
    sandbox.run(TREE)
    expected = sandbox.run(LISTING.format("tree"))
    for flags in ("--format=gnu", "--format=pax", "-z"):
        sandbox.run(f"tar {flags} -cf packed ./tree")
        archive = edge.get(download(sandbox, "packed")).body
        assert put(edge, upload(sandbox, "out/") + "?extract", archive)["entries"] == 10
        assert sandbox.run(LISTING.format("out/tree")) == expected


@system_only
def test_unpacking_drops_owners_and_set_id_bits(sandbox, edge):
    sandbox.run("touch tool; tar --owner=7 --group=7 --mode=6755 -cf packed tool")
    put(edge, upload(sandbox, "out/") + "?extract", edge.get(download(sandbox, "packed")).body)
    assert sandbox.run("stat -c '%a %u' out/tool") == sandbox.run("echo 755 $(id -u)")


@system_only
def test_a_folder_that_is_too_deep_breaks_the_download_off(sandbox, edge):
    sandbox.run("mkdir -p top/" + "d/" * 200)
    url = download(sandbox, "top")
    with tarfile.open(fileobj=io.BytesIO(edge.get(url).body)) as tar:
        assert len(tar.getnames()) == 201
    sandbox.run("mkdir top/" + "d/" * 201)
    with pytest.raises(BROKEN_OFF):
        edge.get(url)


@system_only
def test_a_tar_stays_whole_when_its_files_change_size(sandbox, edge):
    sandbox.run("mkdir tree; truncate -s 64M tree/big; echo last > tree/other")
    for size in ("1M", "128M"):
        with edge.open("GET", download(sandbox, "tree")) as response:
            start = response.read(MIB)
            sandbox.run(f"truncate -s {size} tree/big")
            archive = start + response.read()
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            assert tar.getmember("tree/big").size == 64 * MIB
            assert tar.extractfile("tree/other").read() == b"last\n"
        assert len(archive) == 64 * MIB + 6 * 512
        sandbox.run("truncate -s 64M tree/big")


def test_nothing_in_a_tar_lands_outside_the_folder(sandbox, edge):
    sandbox.prove_contained()
    sandbox.run("mkdir safe in; echo alive > safe/canary; ln -s ../safe in/old")
    url = upload(sandbox, "in")
    link, hard = tarfile.SYMTYPE, tarfile.LNKTYPE
    refused = [
        [("../safe/canary", b"dead")],
        [("a/" * 80 + "../" * 81 + "safe/canary", b"dead")],
        [("old/canary", b"dead")],
        [("up", link, "/workspace/safe"), ("up/canary", b"dead")],
        [("up", link, "../safe"), ("up/sub", tarfile.DIRTYPE, "")],
        [("twin", hard, "../safe/canary")],
        [("twin", hard, "/workspace/safe/canary")],
        [("twin", hard, "old/canary")],
    ]
    for entries in refused:
        assert edge.request("PUT", url + "?extract", make_tar(*entries)).status == 400, entries

    harmless = make_tar(
        ("/workspace/safe/canary", b"dead"),
        ("over", link, "../safe/canary"),
        ("over", b"dead"),
        ("later", link, "../safe/canary"),
        ("old", tarfile.DIRTYPE, ""),
        ("null", tarfile.CHRTYPE, ""),
    )
    assert put(edge, url + "?extract", harmless) == {"bytes": 8, "entries": 5, "skipped": 1}
    put(edge, url + "later", b"dead")
    assert sandbox.run("cat in/workspace/safe/canary in/over in/later") == "dead" * 3
    state = "ls -A . safe; stat -c %a safe; stat -c %h safe/*; cat safe/*"
    assert sandbox.run(state) == ".:\nin\nsafe\n\nsafe:\ncanary\n755\n1\nalive\n"


@system_only
def test_what_is_no_tar_is_refused_and_leaves_no_part_of_a_file(sandbox, edge):
    url = upload(sandbox, "in/") + "?extract"
    archive = make_tar(("whole", b"1"), ("cut", CONTENT))
    for body, cause in [
        (b"", "no tar"),
        (b"PK\3\4" + CONTENT, "no tar"),
        (archive[:MIB], "ends in the middle"),
        (gzip.compress(archive, 1)[:MIB], "gzip data is damaged"),
    ]:
        status, message = refusal(edge.request("PUT", url, body))
        assert status == 400 and cause in message
    assert sandbox.run("ls -A in") == "whole\n"
    one_file = upload(sandbox, "file") + "?extract"
    assert "one file" in refusal(edge.request("PUT", one_file, archive))[1]


@system_only
def test_a_body_that_is_not_the_file_itself_is_refused(sandbox, edge):
    sandbox.run("echo old > file")
    url = upload(sandbox, "file")
    for headers, expected in [
        ({"Content-Type": "Multipart/Form-Data; boundary=x"}, 415),
        ({"Content-Encoding": "gzip"}, 415),
        ({"Content-Range": "bytes 5-7/8"}, 400),
    ]:
        status, message = refusal(edge.request("POST", url, b"new", headers))
        assert status == expected and "curl -T" in message
    client = begin_put(edge, url, None)
    client.sendall(b"3\r\nnew\r\nno chunk\r\n")
    assert answer(client)[0] == 400
    assert sandbox.run("cat file") == "old\n"


@system_only
def test_an_upload_link_shows_a_picker(sandbox, edge):
    page = edge.get(upload(sandbox, "<b>/"))
    assert page.headers["Content-Type"].startswith("text/html")
    assert re.search('<input type="file"[^>]* multiple', page.text) and "<b>" not in page.text
    assert not re.search("<input[^>]* multiple", edge.get(upload(sandbox, "one.csv")).text)
    assert sandbox.run("ls -A") == ""


def test_a_cut_upload_changes_nothing_and_holds_up_no_other_change(sandbox, edge):
    sandbox.run("echo old > file")
    with begin_half(edge, upload(sandbox, "file")):
        assert transfers(sandbox) == 1
        sandbox.call("file_write", path="other", content="")
        assert sandbox.run("cat file") == "old\n"
    eventually(lambda: transfers(sandbox) == 0, "the job to end")
    assert sandbox.run("ls -A; cat file") == "file\nother\nold\n"


@system_only
@pytest.mark.parametrize("role", ["edge", "daemon"])
def test_a_death_on_the_way_leaves_the_old_file_and_no_job(new_instance, role):
    instance = new_instance({"spares": 0})
    sandbox, edge = Sandbox.create(instance.connect()), Edge(instance)
    sandbox.run("echo old > file; truncate -s 1G big")
    url = upload(sandbox, "file")
    with begin_half(edge, url), edge.open("GET", download(sandbox, "big")) as response:
        assert transfers(sandbox) == 2
        instance.kill(role)
        with pytest.raises(BROKEN_OFF):
            response.read()
        eventually(lambda: transfers(sandbox) == 0, "the jobs to end")
    assert sandbox.run("ls -A; cat file") == "big\nfile\nold\n"
    put(edge, url, b"new")
    assert sandbox.run("cat file") == "new"


@system_only
def test_a_download_that_fails_midway_does_not_look_complete(sandbox, edge):
    for path, mishap in [
        ("big", lambda: sandbox.run("truncate -s 0 big")),
        (".", lambda: sandbox.control("stop")),
    ]:
        sandbox.run("truncate -s 1G big")
        with edge.open("GET", download(sandbox, path)) as response:
            response.read(MIB)
            mishap()
            with pytest.raises(BROKEN_OFF):
                response.read()


@pytest.mark.storage
def test_an_upload_cannot_outgrow_the_disk(client, edge):
    sandbox = Sandbox.create(client, disk_mb=64)
    sandbox.prove_contained(disk_mb=64)
    sandbox.run("echo old > file; head -c 40M /dev/urandom > filler")
    url = upload(sandbox)
    for length in (1 << 40, 30 * MIB):
        status, text = answer(begin_put(edge, url + "file", length, "Expect: 100-continue\r\n"))
        assert status == 413 and "disk_mb" in text

    endless = edge.request("PUT", url + "file", iter([CONTENT] * 25))
    bomb = gzip.compress(make_tar(("file", CONTENT[:20000] * 4000)), 1)
    for status, message in map(refusal, [endless, edge.request("PUT", url + "?extract", bomb)]):
        assert status == 413 and "disk_mb" in message
    assert sandbox.run("ls -A; cat file; rm filler") == "file\nfiller\nold\n"
    put(edge, url + "file", CONTENT * 10)


def test_a_transfer_wakes_the_sandbox(sandbox, edge):
    sandbox.run("echo kept > file")
    down, up = download(sandbox, "file"), upload(sandbox, "file")
    sandbox.control("stop")
    assert edge.get(down).body == b"kept\n"
    sandbox.control("pause")
    put(edge, up, b"new")
    assert sandbox.info()["state"] == "started"


@system_only
def test_a_transfer_keeps_the_sandbox_awake(client, sandbox, edge):
    with begin_half(edge, upload(sandbox, "file")) as uploader:
        sandbox.call("sandbox_update", auto_stop_minutes=0.002)
        control = Sandbox.create(client, auto_stop_minutes=0.008)
        eventually(lambda: control.info()["state"] == "stopped", "an idle sandbox to stop")
        uploader.sendall(CONTENT[2 * MIB :])
        assert answer(uploader)[0] == 200


@system_only
def test_only_a_live_file_link_opens_anything(sandbox, edge):
    sandbox.run("echo private > file; echo other > other")
    url = download(sandbox, "file")
    assert edge.get(url.removesuffix("file") + "other").text == "private\n"
    status, message = refusal(edge.request("PUT", url, b"x"))
    assert status == 405 and 'direction "upload"' in message
    status, message = refusal(edge.request("PUT", upload(sandbox, "file") + "?extrac", b"x"))
    assert status == 400 and "?extract" in message and sandbox.run("cat file") == "private\n"
    assert "private" not in edge.get(upload(sandbox, "file") + "file").text

    token = url.split("/")[-2]
    assert edge.request("POST", "/v1/tools/sandbox_list", {}, token=token).status == 401
    preview = sandbox.call("preview_link", port=80)["token"]
    for wrong in ("", token[:-1], "x" * 500, preview, edge.token("alice")):
        page = edge.get(f"/files/{wrong}/file", {"Accept": "text/html"})
        assert page.status == 401 and "Ask for a new one" in page.text

    brief = download(sandbox, "file", expires_minutes=0.001)
    eventually(lambda: edge.get(brief).status == 401, "the link to expire")
    sandbox.call("sandbox_delete")
    assert edge.get(url).status == 401


@system_only
@pytest.mark.one_machine("it revokes a token")
def test_revoking_a_token_ends_the_transfers_of_its_links(instance, edge):
    maker, keeper = edge.token("carol-files"), edge.token("carol-files")

    def call(token, tool, **arguments):
        response = edge.request("POST", f"/v1/tools/{tool}", arguments, token=token)
        assert response.status == 200, response.text
        return response.json()

    call(maker, "exec", command="truncate -s 1G big")
    up = call(maker, "file_link", direction="upload", path="file")["url"]
    down = call(maker, "file_link", path="big")["url"]
    with begin_half(edge, up) as uploader, edge.open("GET", down) as response:
        assert instance.run("token", "revoke", maker).returncode == 0
        with pytest.raises(BROKEN_OFF):
            response.read()
        uploader.sendall(CONTENT[2 * MIB :])
        assert answer(uploader)[0] == 401
    done = call(keeper, "exec", command="ls -A")
    call(keeper, "sandbox_delete", sandbox=done["sandbox"])
    assert done["stdout"] == "big\n"


def test_paths_resolve_inside_the_sandbox(sandbox, edge):
    sandbox.prove_contained()
    sandbox.run("echo inside > /etc/shadow; ln -s /etc/shadow link")
    assert edge.get(download(sandbox, "link")).body == b"inside\n"
    put(edge, upload(sandbox, "link"), b"written")
    assert sandbox.run("cat /etc/shadow") == "written"
    assert edge.get(download(sandbox, "/proc/sys/kernel/hostname")).text == f"{sandbox.id}\n"


@system_only
def test_bad_subjects_get_prompt_errors(sandbox, edge):
    sandbox.run("mkfifo fifo; ln -s nowhere dangling; touch report.csv report.tsv")
    for arguments, cause in [
        ({"path": "fifo"}, "FIFO"),
        ({"path": "/dev/zero"}, "device"),
        ({"path": "dangling"}, "dangling link"),
        ({"path": "reprot.csv"}, "Did you mean report.csv"),
        ({"process": "p1.99-none"}, "no process"),
        ({}, 'direction: "upload"'),
        ({"path": "a", "process": "b"}, "either"),
        ({"direction": "upload", "path": "fifo"}, "FIFO"),
        ({"direction": "upload", "path": "report.csv/"}, "is a file"),
        ({"direction": "upload", "process": "b"}, "process_write"),
    ]:
        assert cause in str(sandbox.fail("file_link", **arguments)), arguments

    url = download(sandbox, "report.csv")
    sandbox.run("rm report.csv")
    status, message = refusal(edge.get(url))
    assert status == 404 and "report.tsv" not in message
    sandbox.run("mkfifo report.csv")
    assert "FIFO" in refusal(edge.get(url))[1]


def test_a_log_has_both_streams_in_order_and_can_be_followed(sandbox, edge):
    process = sandbox.spawn("echo 1; read; echo 2 >&2; read; echo 3; read; printf '4\\xff' >&2")
    link = sandbox.call("file_link", process=process)
    assert (link["kind"], link["name"]) == ("log", f"{process}.log")
    with edge.open("GET", link["url"] + "?follow") as response:
        for line in (b"1\n", b"2\n", b"3\n"):
            assert response.read(2) == line
            assert edge.get(link["url"]).body.endswith(line)
            sandbox.call("process_write", process=process, input="\n")
        assert response.read() == b"4\xff"
    assert edge.get(link["url"]).body == b"1\n2\n3\n4\xff"
    assert sandbox.finish(process)["stderr"].startswith("2\n4")


@system_only
def test_a_log_says_where_bytes_were_dropped(sandbox, edge):
    process = sandbox.exec("head -c 70M /dev/zero; echo end")["process"]
    log = edge.get(sandbox.call("file_link", process=process)["url"]).body
    gap = re.search(rb"\n\[(\d+) bytes are no longer kept\]\n", log)
    assert len(log) - len(gap[0]) + int(gap[1]) == 70 * MIB + 4 and log.endswith(b"end\n")


@system_only
def test_exposed_secrets_are_masked_in_logs_and_not_in_files(new_instance):
    instance = new_instance({"spares": 0}, {"standard": {"secrets": ["KEY"]}})
    value = "a-value-that-is-secret"
    done = instance.run("secret", "set", "KEY", "--host", "a.test", "--expose", input=value)
    assert done.returncode == 0, done.stderr
    sandbox, edge = Sandbox.create(instance.connect(), secrets=["KEY"]), Edge(instance)
    command = 'printf %s "${KEY:0:9}"; sleep .1; echo >&2; sleep .1; printf %s "${KEY:9}"'
    process = sandbox.exec(command + "; echo $KEY > file")["process"]
    log = edge.get(sandbox.call("file_link", process=process)["url"]).text
    assert log.replace("\n", "") == "*" * len(value)
    assert edge.get(download(sandbox, "file")).text == value + "\n"


@system_only
@pytest.mark.one_machine("it uses the local socket")
def test_a_local_user_opens_the_stream_without_a_link(instance, sandbox):
    def frame(content, type=0):
        return struct.pack("!BI", type, len(content)) + content

    def exchange(sent=b"", **hello):
        """The answer, the bytes and the last frame."""
        hello = {"version": 1, "open": "file", "sandbox": sandbox.id, **hello}
        with socket.socket(socket.AF_UNIX) as client, client.makefile("rb") as stream:
            client.settimeout(HANG_SECONDS)
            client.connect(str(instance.socket))
            client.sendall(json.dumps(hello).encode() + b"\n" + sent)
            first, contents = json.loads(stream.readline()), {1: b"", 5: b""}
            while header := stream.read(5):
                contents[header[0]] += stream.read(struct.unpack("!I", header[1:])[0])
        return first, contents[1], json.loads(contents[5] or "null")

    up = {"direction": "upload", "path": "file"}
    assert exchange(frame(b"ab") + frame(b"cd") + frame(b""), **up)[2]["bytes"] == 4
    assert "fewer" in exchange(frame(b"x") + frame(b""), size=2, **up)[2]["error"]["message"]
    assert "type 0" in exchange(frame(b"x", 4), **up)[2]["error"]["message"]
    assert "1 MiB" in exchange(b"\0\xff\xff\xff\xff", **up)[2]["error"]["message"]
    first, content, _ = exchange(path="file", offset=1, length=2)
    assert (first["size"], content) == (4, b"bc")
    for wrong in ({"offset": -1}, {"direction": "sideways"}, {"path": 7}, {"follow": "yes"}):
        assert exchange(**{"path": "file", **wrong})[0]["error"]["code"] == "invalid_argument"


@system_only
def test_a_sandbox_takes_only_so_many_transfers(sandbox, edge):
    url = sandbox.call("file_link", process=sandbox.spawn("read"))["url"]
    followers = [edge.open("GET", url + "?follow") for _ in range(32)]
    status, message = refusal(edge.get(url))
    assert status == 503 and "32 transfers" in message
    for follower in followers:
        follower.close()
    eventually(lambda: edge.get(url).status == 200, "the followers to be gone")
