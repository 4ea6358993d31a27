"""What Amazon's reference says that S3 may do, played by a mock that checks each signature."""

import time

import amazon
import pytest
from amazon import KEYS, PROLOG, REGION, error
from harness import Sandbox, eventually
from harness.archives import listed, state

pytestmark = pytest.mark.modes("rootless")

ATTEMPTS = 3
STALL_SECONDS = 60


@pytest.fixture
def s3():
    with amazon.serve() as server:
        yield server


@pytest.fixture
def new_home(new_instance, s3):
    def make(**config):
        home = new_instance({"archive": s3.url, "archive_region": REGION, "spares": 0, **config})
        home.env.update(KEYS)
        return home

    return make


def filled(home, size="9M"):
    sandbox = Sandbox.create(home.connect())
    sandbox.run(f"head -c {size} /dev/urandom > data && sha256sum data > sum")
    return sandbox


def archive(sandbox):
    """It may take longer than a call, but no call may fail."""
    while sandbox.control("archive") != "archived":
        pass


def always(answer, times=ATTEMPTS):
    return [lambda _: answer] * times


def count(s3, operation):
    return sum(name == operation for name, _ in s3.seen)


def cut(after):
    return lambda request: request.reply(*request.usual(), cut_after=after)


def test_an_upload_is_complete_only_when_its_document_says_so(new_home, s3):
    sandbox = filled(new_home())
    s3.mishaps["complete"] = [
        lambda _: (200, f"{PROLOG}   ".encode(), {}),
        lambda _: error(200, "InternalError"),
    ]
    archive(sandbox)
    assert count(s3, "complete") == 3 and not s3.uploads
    sandbox.run("sha256sum -c sum")


def test_a_completion_may_take_minutes_while_spaces_come(new_home, s3):
    def dawdle(request):
        status, body, headers = request.usual()
        spaces = STALL_SECONDS // 10 + 2
        request.reply(status, b"", {"Content-Length": spaces + len(body)})
        for _ in range(spaces):
            time.sleep(10)
            request.wfile.write(b" ")
        request.wfile.write(body)

    sandbox = filled(new_home())
    s3.mishaps["complete"] = [dawdle]
    archive(sandbox)
    assert count(s3, "complete") == 1


def test_a_completion_whose_answer_is_lost_can_be_tried_again(new_home, s3):
    sandbox = filled(new_home())
    s3.mishaps["complete"] = [cut(10)]
    assert sandbox.fail("sandbox_control", action="archive").code == "unavailable"
    eventually(lambda: not s3.objects, "the object to go")
    archive(sandbox)
    sandbox.run("sha256sum -c sum")


def test_a_key_that_may_not_abort_uploads_still_deletes(new_home, s3):
    sandbox = filled(new_home(), "1K")
    archive(sandbox)
    (key,) = s3.objects
    s3.uploads["left"] = (key, {})
    s3.mishaps["abort"] = always(error(403, "AccessDenied"), 1000)
    sandbox.call("sandbox_delete")
    eventually(lambda: not s3.objects, "the object to go")
    assert count(s3, "abort") > 0


def test_a_download_goes_on_where_it_was_cut(new_home, s3):
    def ignore_range(request):
        del request.headers["Range"]
        cut(6000)(request)

    sandbox = filled(new_home(), "1M")
    archive(sandbox)
    s3.seen.clear()
    s3.mishaps["get"] = [*[cut(1000)] * 4, ignore_range, lambda _: error(503, "SlowDown")]
    sandbox.run("sha256sum -c sum")
    starts = [1000, 2000, 3000, 4000, 6000, 6000]
    asked = [extent for name, extent in s3.seen if name == "get"]
    assert asked == [None, *(f"bytes={start}-" for start in starts)]


def test_the_rest_of_another_version_is_not_taken(new_home, s3):
    def of_another(request):
        status, body, headers = request.usual()
        return status, body, {**headers, "ETag": '"another"'}

    sandbox = filled(new_home(), "1M")
    archive(sandbox)
    s3.mishaps["get"] = [cut(1000), of_another]
    assert "changed in the bucket" in str(sandbox.fail("exec", command="true"))
    assert state(sandbox) == "archived"
    sandbox.run("sha256sum -c sum")


def test_a_listing_has_pages_and_names_that_xml_cannot_hold(new_home, s3):
    home = new_home()
    sandboxes = [filled(home, "1K") for _ in range(3)]
    for sandbox in sandboxes:
        archive(sandbox)
    s3.objects["sandboxes/a stranger's\x01&"] = b"x"
    s3.objects["sandboxes/"] = b""
    s3.mishaps["list"] = [lambda _: (200, f"{PROLOG}<ListBucketResult><Cont".encode(), {})]
    assert sorted(entry["id"] for entry in listed(home)) == sorted(each.id for each in sandboxes)


def test_each_refusal_names_its_fix(new_home, s3):
    sandbox = filled(new_home(), "1K")
    elsewhere = {"x-amz-bucket-region": "ap-east-1"}
    for answer, code, said in [
        (error(301, "PermanentRedirect", elsewhere), "denied", "ap-east-1, not eu-west-2"),
        (error(400, "IllegalLocationConstraintException", elsewhere), "denied", "archive_region"),
        (error(403, "AccessDenied", elsewhere), "denied", "AccessDenied"),
        (error(400, "ExpiredToken"), "denied", "temporary credentials"),
        (error(403, "RequestTimeTooSkewed"), "denied", "clock"),
        (error(404, "NoSuchBucket"), "denied", "NoSuchBucket"),
        (error(307, "TemporaryRedirect"), "unavailable", "TemporaryRedirect"),
        (error(409, "OperationAborted"), "unavailable", "OperationAborted"),
    ]:
        s3.mishaps["put"] = always(answer)
        failure = sandbox.fail("sandbox_control", action="archive")
        assert failure.code == code and said in str(failure) and "the-key-id" not in str(failure)

    archive(sandbox)
    s3.mishaps["get"] = always(error(403, "InvalidObjectState"), 1)
    assert "cold storage" in str(sandbox.fail("exec", command="true"))
    sandbox.run("sha256sum -c sum")


def test_the_default_region_is_told_the_buckets(new_home):
    sandbox = filled(new_home(archive_region="us-east-1"), "1K")
    assert f"in the region {REGION}" in str(sandbox.fail("sandbox_control", action="archive"))


def test_a_proxys_404_does_not_pass_for_a_missing_object(new_home, s3):
    sandbox = filled(new_home(), "1K")
    archive(sandbox)
    lost = (404, b"404 page not found\n", {})
    s3.mishaps["get"] = always(lost)
    assert sandbox.fail("exec", command="true").code == "unavailable"
    s3.mishaps["delete"] = always(lost)
    sandbox.call("sandbox_delete")
    eventually(lambda: not s3.objects, "the deletion to be tried again")


def test_a_conflict_of_conditional_writes_is_tried_again(new_cluster, s3):
    config = {"archive": s3.url, "archive_region": REGION, "spares": 0}
    first, second = (each.connect() for each in new_cluster(2, 0, config=config, env=KEYS).runners)
    Sandbox.create(first, name="warm")
    s3.mishaps["put"] = always(error(409, "ConditionalRequestConflict"), ATTEMPTS - 1)
    web = Sandbox.create(first, name="web")
    assert not s3.mishaps["put"]
    failure = second.fail("sandbox_create", name="web")
    assert failure.code == "conflict" and web.id in str(failure)
