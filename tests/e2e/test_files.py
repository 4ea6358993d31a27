"""The five file tools."""

import base64
import codecs
import hashlib
import json

import pytest
from harness import Sandbox

# A text, and the marks, encodings and line endings that people's editors save it with.
TEXT = "first = 'café'\nsecond = 2\n\nlast = 3\n"
SAVED = {
    "crlf": (b"", "utf-8", "\r\n"),
    "cr": (b"", "utf-8", "\r"),
    "utf-8-bom": (codecs.BOM_UTF8, "utf-8", "\r\n"),
    "utf-16le-bom": (codecs.BOM_UTF16_LE, "utf-16le", "\r\n"),
    "utf-16be-bom": (codecs.BOM_UTF16_BE, "utf-16be", "\n"),
    "utf-16le": (b"", "utf-16le", "\r\n"),
    "utf-16be": (b"", "utf-16be", "\r\n"),
    "latin-1": (b"", "windows-1252", "\n"),
}
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)


def put(sandbox, path, data, **arguments):
    content = base64.b64encode(data).decode()
    return sandbox.call("file_write", path=path, content=content, encoding="base64", **arguments)


def held(sandbox, path):
    """A file's bytes, by a way that owes nothing to the file tools."""
    return base64.b64decode(sandbox.call("exec", argv=["base64", "--", path])["stdout"])


def text_of(result):
    return next(block["text"] for block in result["content"] if block["type"] == "text")


def paths(rows):
    return [row["path"] for row in rows]


@pytest.mark.core
def test_write_run_edit_and_run_again(sandbox):
    script = "#!/bin/sh\necho $((2 - 3))\n"
    written = sandbox.call("file_write", path="bin/add", content=script, mode="755")
    assert (written["size"], written["mode"], written["created"]) == (len(script), "0755", True)
    assert sandbox.run("bin/add") == "-1\n"

    edited = sandbox.call("file_edit", path="bin/add", old_text="2 - 3", new_text="2 + 3")
    assert (edited["replacements"], edited["line"]) == (1, 2)
    assert sandbox.run("bin/add") == "5\n"

    read = sandbox.result("file_read", path="/workspace/bin/add")
    assert text_of(read) == read["structuredContent"]["content"] == script.replace("-", "+")
    assert paths(sandbox.call("file_list", depth=2)["entries"]) == ["bin", "bin/add"]
    assert sandbox.call("file_search", pattern=r"\d \+")["matches"] == [
        {"path": "bin/add", "line": 2, "text": "echo $((2 + 3))"}
    ]


@pytest.mark.core
def test_new_text_is_literal(sandbox):
    put(sandbox, "file", b"a OLD z")
    sandbox.call("file_edit", path="file", old_text="OLD", new_text=r"$& $1 \1 $$")
    assert held(sandbox, "file") == rb"a $& $1 \1 $$ z"


@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them(sandbox, form):
    bom, encoding, ending = SAVED[form]

    def saved(text):
        return bom + text.replace("\n", ending).encode(encoding)

    for text in (TEXT, TEXT.rstrip("\n")):
        put(sandbox, "file", saved(text))
        result = sandbox.result("file_read", path="file")
        read = result["structuredContent"]
        assert read["content"] == text.replace("\n", ending)
        assert (read["encoding"], read.get("bom", False)) == (encoding, bool(bom))
        assert encoding in text_of(result)

        found = sandbox.call("file_search", pattern="^first.*é'$|3$")["matches"]
        assert [match["line"] for match in found] == [1, 4]

        old, new = "café'\nsecond = 2", "thé'\nnew = 1\nsecond = 22"
        sandbox.call("file_edit", path="file", old_text=old, new_text=new)
        assert held(sandbox, "file") == saved(text.replace(old, new))


def test_appended_text_joins_the_encoding_of_the_file(sandbox):
    put(sandbox, "file", "é\n".encode("utf-16"))
    appended = sandbox.call("file_write", path="file", content="ü\n", append=True)
    assert appended["encoding"] == "utf-16le"
    assert held(sandbox, "file") == "é\nü\n".encode("utf-16")

    put(sandbox, "file", b"caf\xe9\n")
    assert "U+2192" in sandbox.fail("file_write", path="file", content="→", append=True).text
    assert "U+2192" in sandbox.fail("file_edit", path="file", old_text="é", new_text="→").text
    assert held(sandbox, "file") == b"caf\xe9\n"


def test_exact_bytes(sandbox):
    sandbox.call("file_write", path="file", content="\ufeffa\0\r\n😀")
    assert held(sandbox, "file") == "\ufeffa\0\r\n😀".encode()

    data = bytes(range(256))
    put(sandbox, "file", data)
    assert "base64" in sandbox.fail("file_read", path="file").text
    read = sandbox.call("file_read", path="file", encoding="base64", offset=10, max_bytes=100)
    assert base64.b64decode(read["content"]) == data[10:110]
    assert (read["size"], read["truncated"], read["next_offset"]) == (256, True, 110)


def test_an_edit_that_misses_shows_where_to_look(sandbox):
    put(sandbox, "file", b"if x:\r\n\tgo()\r\nif y:\r\n\tgo()\r\n")
    missed = sandbox.fail("file_edit", path="file", old_text="if y:\n    go()", new_text="")
    assert "3|if y:\n4|\tgo()" in missed.text
    several = sandbox.fail("file_edit", path="file", old_text="go()", new_text="stop()")
    assert "2|\tgo()\n4|\tgo()" in several.text and "replace_all" in several.text

    edit = {"old_text": "go()", "new_text": "stop()", "replace_all": True}
    assert sandbox.call("file_edit", path="file", **edit)["replacements"] == 2


@pytest.mark.parametrize("setup", ["true", "flock . sleep 60 & sleep 0.1"])
def test_edits_sent_at_once_all_apply(sandbox, setup):
    letters = "abcdefghijklmnop"
    put(sandbox, "file", letters.encode())
    sandbox.run(setup)
    edits = [
        sandbox.begin("file_edit", path="file", old_text=letter, new_text=letter.upper())
        for letter in letters
    ]
    assert all(edit.value()["replacements"] == 1 for edit in edits)
    assert held(sandbox, "file") == letters.upper().encode()


@pytest.mark.parametrize(
    "argument, field", [("start_line", "next_line"), ("offset", "next_offset")]
)
def test_pages_add_up(sandbox, argument, field):
    text = "".join(f"línea {number} 😀\n" for number in range(4000))
    sandbox.call("file_write", path="file", content=text)

    pages = [sandbox.call("file_read", path="file")]
    assert f"start_line={pages[0]['next_line']}" in text_of(
        sandbox.result("file_read", path="file")
    )
    while pages[-1]["truncated"]:
        pages.append(sandbox.call("file_read", path="file", **{argument: pages[-1][field]}))
    assert len(pages) > 2 and all(len(page["content"].encode()) <= 20000 for page in pages)
    assert "".join(page["content"] for page in pages) == text

    some = sandbox.call("file_read", path="file", start_line=11, max_lines=1)
    assert (some["content"], some["end_line"]) == ("línea 10 😀\n", 11)
    assert "4000 lines" in sandbox.call("file_read", path="file", start_line=5000)["note"]


def test_a_picture_comes_as_an_image(sandbox):
    put(sandbox, "chart", PNG)
    blocks = sandbox.result("file_read", path="chart")["content"]
    assert {
        "type": "image",
        "mimeType": "image/png",
        "data": base64.b64encode(PNG).decode(),
    } in blocks


def test_a_picture_that_no_client_could_show_is_refused(sandbox):
    put(sandbox, "wide", PNG[:16] + (8001).to_bytes(4, "big") + PNG[20:])
    error = sandbox.fail("file_read", path="wide")
    assert error.code == "limit" and "8001x1 pixels" in error.text


def test_the_largest_replies_fit_a_client(sandbox):
    put(sandbox, "picture", PNG.ljust(3_750_000, b"\0"))
    sandbox.call("file_write", path="quotes", content='"' * 3_000_000)
    sandbox.call("file_write", path="escapes", content=("\x1b" * 299 + "\n") * 10_000)
    for result in (
        sandbox.result("file_read", path="picture"),
        sandbox.result("file_read", path="picture", encoding="base64", max_bytes=3_000_000),
        sandbox.result("file_read", path="quotes", max_bytes=3_000_000),
        sandbox.result("file_read", path="escapes", max_bytes=3_000_000),
        sandbox.result("file_search", path="escapes", pattern=".", max_results=5000),
    ):
        assert 4 << 20 < len(json.dumps(result)) < 10 << 20


@pytest.mark.storage
def test_large_files_in_a_small_sandbox(client):
    sandbox = Sandbox.create(client, memory_mb=32)
    content = "0123456789" * 3_000_000 + "needle"
    assert sandbox.call("file_write", path="line", content=content)["size"] == len(content)
    assert (
        sandbox.run("sha256sum < line").split()[0] == hashlib.sha256(content.encode()).hexdigest()
    )

    read = sandbox.call("file_read", path="line")
    assert (read["content"], read["next_offset"]) == (content[:20000], 20000)
    assert "next_line" not in read
    assert sandbox.call("file_search", pattern="needle")["matches"][0]["text"].endswith("9needle")


def test_the_end_of_a_5_gb_file(client):
    sandbox = Sandbox.create(client, memory_mb=64, disk_mb=6000)
    sandbox.run("truncate -s 5G file && echo end >> file")
    read = sandbox.call("file_read", path="file", offset=5 << 30)
    assert (read["content"], read["size"]) == ("end\n", (5 << 30) + 4)


@pytest.mark.storage
def test_a_full_disk_leaves_the_old_file(client):
    sandbox = Sandbox.create(client, disk_mb=16)
    sandbox.prove_contained(disk_mb=16)
    put(sandbox, "file", b"old")
    for append in (False, True):
        error = sandbox.fail("file_write", path="file", content="x" * 30_000_000, append=append)
        assert error.code == "limit" and "disk_mb" in error.text and "sandbox_update" in error.text
        assert sandbox.run("ls -A; cat file") == "file\nold"


@pytest.mark.storage
def test_a_replaced_file_keeps_its_mode_attributes_and_links(sandbox):
    sandbox.run("echo 1 > file && chmod 640 file && ln -s file soft && echo 1 > one && ln one two")
    sandbox.run("python3 -c \"import os; os.setxattr('file', 'user.colour', b'red')\"")
    sandbox.call("file_write", path="soft", content="2")
    sandbox.call("file_edit", path="one", old_text="1", new_text="3")

    assert sandbox.run("cat file two; stat -c %a file; readlink soft") == "23\n640\nfile\n"
    assert "red" in sandbox.run(
        "python3 -c \"import os; print(os.getxattr('file', 'user.colour'))\""
    )
    assert sandbox.run("ls -A").split() == ["file", "one", "soft", "two"]


@pytest.mark.modes("system")
def test_a_replaced_file_keeps_its_owner(sandbox):
    sandbox.run("echo old > file && chown 1234:5678 file")
    sandbox.call("file_edit", path="file", old_text="old", new_text="new")
    assert sandbox.run("stat -c %u:%g file") == "1234:5678\n"


@pytest.mark.storage
def test_files_of_the_image_in_memory_and_at_home(sandbox):
    for path in ("/etc/passwd", "/dev/shm/file", "/tmp/file", "~/.profile"):
        sandbox.call("file_write", path=path, content="# one\n", append=True)
        sandbox.call("file_edit", path=path, old_text="# one", new_text="# two")
        assert sandbox.run(f"tail -n 1 {path}") == "# two\n"


def test_modes_as_models_send_them(sandbox):
    for mode in ("750", "0750", "0o750", 750):
        sandbox.call("file_write", path="file", content="", mode=mode)
        assert sandbox.run("stat -c %a file && chmod 600 file") == "750\n"
    for mode in ("rwx", "789", "17777", "-1", "0o"):
        assert "octal" in sandbox.fail("file_write", path="file", content="", mode=mode).text


@pytest.mark.core
def test_what_is_no_file_is_refused_at_once(sandbox):
    sandbox.run("mkfifo pipe && mkdir sub && ln -s gone link && ln -s self self")
    words = {"pipe": "FIFO", "/dev/zero": "device", "sub": "folder", "self": "loop"}
    for path, word in words.items():
        assert word in sandbox.fail("file_read", path=path).text
        assert word in sandbox.fail("file_write", path=path, content="x").text
        assert word in sandbox.fail("file_edit", path=path, old_text="x", new_text="y").text
    assert "dangling" in sandbox.fail("file_read", path="link").text
    assert sandbox.call("file_search", pattern="x")["matches"] == []


def test_proc_is_read_but_not_wandered_into(sandbox):
    read = sandbox.call("file_read", path="/proc/sys/kernel/hostname")
    assert (read["content"], read["size"]) == (f"{sandbox.id}\n", len(sandbox.id) + 1)

    where = {"pattern": sandbox.id, "glob": "{proc/sys,sys}/kernel/hostname"}
    assert sandbox.call("file_search", path="/", **where)["matches"] == []
    assert sandbox.call("file_search", path="/proc/sys/kernel", pattern=sandbox.id, glob="host*")[
        "matches"
    ]


@pytest.mark.core
def test_a_link_resolves_inside_the_sandbox(sandbox, tmp_path):
    canary = tmp_path / "canary"
    canary.write_text("the host's")
    sandbox.run(f"ln -s {canary} absolute && ln -s ../../../..{canary} relative")
    for link in ("absolute", "relative"):
        assert sandbox.fail("file_read", path=link).code == "not_found"
    for link in ("absolute", "relative"):
        sandbox.call("file_write", path=link, content=link)
        assert sandbox.run(f"cat {canary}") == link
    assert canary.read_text() == "the host's"

    sandbox.run("echo inside > /etc/shadow && ln -s /etc/shadow shadow")
    assert sandbox.call("file_read", path="shadow")["content"] == "inside\n"


def test_listing(sandbox):
    sandbox.run("mkdir -p src/lib .git; echo 1 | tee src/a.c src/lib/b.h .git/c.c; ln -s .. src/up")
    result = sandbox.result("file_list", path="src")
    assert result["structuredContent"]["entries"] == [
        {"path": "src/a.c", "type": "file", "size": 2},
        {"path": "src/lib", "type": "directory"},
        {"path": "src/up", "type": "symlink", "target": ".."},
    ]
    assert text_of(result) == "src/a.c (2 B)\nsrc/lib/\nsrc/up -> ..\n"

    found = sandbox.call("file_list", glob="**/*.{c,h}")
    assert paths(found["entries"]) == ["src/a.c", "src/lib/b.h"] and ".git" in found["note"]
    cut = sandbox.result("file_list", path="src", max_results=2)
    assert cut["structuredContent"]["truncated"] and "max_results" in text_of(cut)


def test_searching_with_context(sandbox):
    put(sandbox, "a", b"one\nHit\nthree\nfour\nfive\nhit\n")
    put(sandbox, "b", b"hit\0\0\0")
    result = sandbox.result("file_search", pattern="hit", ignore_case=True, context=1)
    assert result["structuredContent"]["matches"] == [
        {"path": "a", "line": 2, "text": "Hit", "before": ["one"], "after": ["three"]},
        {"path": "a", "line": 6, "text": "hit", "before": ["five"]},
    ]
    assert text_of(result) == (
        "a-1-one\na:2:Hit\na-3-three\n--\na-5-five\na:6:hit\n[Skipped 1 binary file.]"
    )


def test_odd_names_stay_one_line_of_valid_text(sandbox):
    sandbox.run(r"echo hit | tee $'new\nline' $'bad\xff' $'esc\e[2J'")
    for tool, key, arguments in (
        ("file_list", "entries", {}),
        ("file_search", "matches", {"pattern": "hit"}),
    ):
        result = sandbox.result(tool, **arguments)
        assert paths(result["structuredContent"][key]) == ["bad\ufffd", "esc\x1b[2J", "new\nline"]
        lines = text_of(result).splitlines()
        assert len(lines) == 3 and all(line.isprintable() for line in lines)


def test_dashes_and_shell_characters_are_only_text(sandbox):
    texts = ["-rf", "--help", "$(touch ran)", "`touch ran`", "; touch ran", "'\"| touch ran", "*"]
    for text in texts:
        sandbox.call("file_write", path=f"{text}/{text}", content=text)
        sandbox.call("file_edit", path=f"{text}/{text}", old_text=text, new_text=text * 2)
        assert sandbox.call("file_read", path=f"{text}/{text}")["content"] == text * 2

        listed = sandbox.call("file_list", path=text, glob=text)
        found = sandbox.call("file_search", path=text, glob=text, pattern=text, literal=True)
        assert paths(listed["entries"]) == paths(found["matches"]) == [f"{text}/{text}"]
        assert (
            sandbox.fail("file_write", path="x", content="", mode=text).code == "invalid_argument"
        )
    assert sandbox.run("ls -A; find -name ran", env={"LC_ALL": "C"}).splitlines() == sorted(texts)

    # The control: a shell does run such text, and the probe sees it.
    assert sandbox.run(f"echo -n {texts[2]}; find -name ran") == "./ran\n"


def test_bad_arguments_are_named_and_the_connection_goes_on(sandbox):
    put(sandbox, "notes.txt", b"text")
    for tool, arguments, word in (
        ("file_read", {}, "path"),
        ("file_read", {"path": "notes.txt\0x"}, "path"),
        ("file_read", {"path": "notes.txt", "max_byte": 1}, "max_bytes"),
        ("file_read", {"path": "notes.txt", "offset": -1}, "offset"),
        ("file_read", {"path": "notes.txt", "offset": 1, "start_line": 2}, "not both"),
        ("file_read", {"path": "x" * 300}, "too long"),
        ("file_write", {"path": "notes.txt"}, "content"),
        ("file_write", {"path": "notes.txt", "content": "!", "encoding": "base64"}, "base64"),
        ("file_edit", {"path": "notes.txt", "old_text": "", "new_text": "x"}, "old_text"),
        ("file_list", {"depth": "deep"}, "depth"),
        ("file_search", {"pattern": "f("}, "literal"),
    ):
        error = sandbox.fail(tool, **arguments)
        assert (error.code, word in error.text) == ("invalid_argument", True), error

    missing = sandbox.fail("file_read", path="note.txt")
    assert missing.code == "not_found" and "notes.txt?" in missing.text
    assert sandbox.call("file_read", path="notes.txt", max_bytes="2")["content"] == "te"
