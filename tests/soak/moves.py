"""What an agent does next. Each move changes the model as it expects Paddock to change."""

import base64
from concurrent.futures import ThreadPoolExecutor

from agent import WAIT
from caller import GaveUp
from harness.world import API, GREETER, OTHER
from killer import ENDS_DAEMON, ENDS_GATEWAY
from lines import Refusal
from model import VOLUME, Process, Volume

BOXES_MAX = 3
SNAPSHOTS_MAX = 3
PORT = 3000
MOVES = {}


def move(weight):
    def add(function):
        MOVES[function] = weight
        return function

    return add


def make_move(agent):
    random = agent.random
    if not agent.boxes:
        return create(agent, None)
    box = random.choice(agent.boxes)
    if len(agent.boxes) > BOXES_MAX:
        return delete(agent, box)
    if len(agent.snapshots) > SNAPSHOTS_MAX:
        return agent.delete_snapshot(random.choice(sorted(agent.snapshots)))
    random.choices(list(MOVES), MOVES.values())[0](agent, box)


def any_path(agent, box, ending):
    folder = agent.random.choice(["/workspace", VOLUME if box.volume else "/workspace"])
    return f"{folder}/{agent.random.randrange(4)}.{ending}"


def old_path(agent, box, within="/", ending=""):
    paths = [path for path in sorted(box.view) if path.startswith(within) and path.endswith(ending)]
    return agent.random.choice(paths) if paths else None


def with_line(view, path, line):
    return {**view, path: view.get(path, b"") + line.encode()}


def is_excused(agent, mark, victims):
    return bool(victims.intersection(agent.killer.since(mark)))


# Files


@move(8)
def write(agent, box):
    path = any_path(agent, box, "bin")
    data = agent.random.randbytes(agent.random.choice([1, 100, 5000, 100, 5000, 150_000]))
    view, content = {**box.view, path: data}, base64.b64encode(data).decode()
    with agent.either_way(box, view):
        agent.work(box, "file_write", view, path=path, content=content, encoding="base64")


@move(6)
def append(agent, box):
    path, line = any_path(agent, box, "log"), f"<{agent.unique()}>\n"
    view = with_line(box.view, path, line)
    with agent.either_way(box, view):
        agent.work(box, "file_write", view, path=path, content=line, append=True)


@move(3)
def edit(agent, box):
    """A second time, it would fail."""
    if path := old_path(agent, box, ending=".log"):
        old, new = agent.random.choice(box.view[path].decode().split()), f"<{agent.unique()}>"
        view = {**box.view, path: box.view[path].replace(old.encode(), new.encode())}
        with agent.either_way(box, view):
            agent.work(box, "file_edit", view, path=path, old_text=old, new_text=new)


@move(4)
def read(agent, box):
    if path := old_path(agent, box):
        done = agent.work(box, "file_read", path=path, encoding="base64", max_bytes=1_000_000)
        assert base64.b64decode(done["content"]) == box.view[path], f"{path} has changed"


@move(2)
def download(agent, box):
    if path := old_path(agent, box):
        url = agent.work(box, "file_link", path=path)["url"]
        assert agent.caller.fetch(box, "GET", url) == box.view[path], f"{path} has changed"


@move(2)
def upload(agent, box):
    path, data = any_path(agent, box, "bin"), agent.random.randbytes(100_000)
    url = agent.work(box, "file_link", path=path, direction="upload")["url"]
    agent.caller.fetch(box, "PUT", url, data)
    box.view = {**box.view, path: data}


# Commands


@move(12)
def command(agent, box):
    path, line = any_path(agent, box, "log"), f"<{agent.unique()}>\n"
    view = with_line(box.view, path, line)
    pause = agent.random.choice(["", "", "", "sleep 0.2; "])
    with agent.either_way(box, view):
        output = agent.run(box, f"printf '{line}'; {pause}printf '{line}' >> {path}", view)
        assert output == line, f"it printed {output!r}"


@move(2)
def remove(agent, box):
    if path := old_path(agent, box):
        view = {other: data for other, data in box.view.items() if other != path}
        with agent.either_way(box, view):
            agent.run(box, f"rm {path}", view)


@move(2)
def burst(agent, box):
    """Calls that race to wake one sandbox, and then overlap."""
    lines = {f"/workspace/{number}.log": f"<{agent.unique()}>\n" for number in range(3)}

    def add(path):
        return agent.call(box, "exec", command=f"printf '{lines[path]}' >> {path}", **WAIT)

    with ThreadPoolExecutor(len(lines)) as pool:
        results = list(pool.map(add, lines))
    assert [done["exit_code"] for done in results] == [0] * len(lines), results
    steps = {done["step"] for done in results}
    assert len(steps) == len(lines) and min(steps) > box.last_step, f"the steps are {steps}"
    box.state, box.last_step = "started", max(steps)
    for path, line in lines.items():
        box.view = with_line(box.view, path, line)


def spawn(agent, box, command):
    return Process(agent.work(box, "exec", command=command, background=True)["process"])


@move(6)
def converse(agent, box):
    """A background process lives on, and gets each line once."""
    echo = box.echo = box.echo or spawn(agent, box, "cat")
    line = f"<{agent.unique()}>\n"
    agent.work(box, "process_write", process=echo.id, input=line)
    echo.output += line
    read = agent.work(box, "process_read", process=echo.id, cursor=0, wait_for=line, **WAIT)
    assert (read["status"], read["stdout"]) == ("running", echo.output), read
    if agent.random.random() < 0.2:
        box.echo = None
        agent.work(box, "process_kill", process=echo.id)


@move(1)
def run_once(agent, _):
    """Its sandbox is deleted with its stream, however that ends."""
    mark = agent.killer.mark()
    done = agent.caller.line.edge.instance.run("run", "--", "sh", "-c", "echo once | tee file")
    assert done.stdout == "once\n" or is_excused(agent, mark, ENDS_DAEMON), done


# The network


@move(3)
def preview(agent, box):
    if not (path := old_path(agent, box, within="/workspace/")):
        return
    if not box.server:
        box.server = spawn(agent, box, f"busybox httpd -f -p {PORT} -h /workspace")
        agent.run(box, f"until : </dev/tcp/127.0.0.1/{PORT}; do sleep 0.02; done 2>/dev/null")
    box.preview = box.preview or agent.call(box, "preview_link", port=PORT)
    origin = "/".join(box.preview["url"].split("/")[:3])
    headers = {"X-Paddock-Token": box.preview["token"]}
    page = agent.caller.fetch(box, "GET", origin + path.removeprefix("/workspace"), None, headers)
    assert page == box.files[path], f"{path} has changed"
    box.state = "started"


@move(5)
def reach_out(agent, box):
    """Only the gateway's death may break a connection."""
    word = agent.unique()
    plain = f"exec 3<>/dev/tcp/{API}/{GREETER} && read -u3 && echo {word} >&3 && head -n1 <&3"
    with_secret = f'curl -fsS -H "Authorization: $TOKEN" -d {word} https://{API}/body && echo'
    command = agent.random.choice([plain, plain, plain, with_secret])
    for _ in agent.caller.attempts(command):
        mark = agent.killer.mark()
        done = agent.work(box, "exec", command=command, **WAIT)
        assert not done.get("blocked") or OTHER in str(done["blocked"]), done
        if done["stdout"] == f"{word}\n":
            return
        assert is_excused(agent, mark, ENDS_GATEWAY), done


@move(1)
def be_refused(agent, box):
    done = agent.work(box, "exec", command=f": </dev/tcp/{OTHER}/{GREETER}", **WAIT)
    assert done["exit_code"] != 0, f"it reached {OTHER}"


# Sandboxes


@move(6)
def create(agent, _):
    random, arguments, files, volume = agent.random, {}, {}, None
    if random.random() < 0.5:
        arguments["name"] = agent.unique()
    if agent.snapshots and random.random() < 0.4:
        arguments["snapshot"] = random.choice(sorted(agent.snapshots))
        files = agent.snapshots[arguments["snapshot"]]
    if random.random() < 0.3:
        name = f"{agent.name}-volume{random.randrange(2)}"
        volume = agent.volumes.setdefault(name, Volume(name))
    agent.create(files, volume, **arguments)


@move(2)
def fork(agent, box):
    arguments = {"sandbox": box.id, "count": agent.random.choice([1, 1, 2, 3])}
    was_archived = box.state == "archived"
    agent.make(box, "sandbox_fork", arguments, box.files, box.volume, box.labels)
    if was_archived:
        box.state = agent.list_boxes()[box.id][0]


@move(3)
def snapshot(agent, box):
    name = f"{agent.name}-snapshot{agent.random.randrange(2)}"
    try:
        made = [agent.call(box, "snapshot_create", may_give_up=True, name=name)["snapshot"]]
        box.state = "stopped" if box.state == "archived" else box.state
    except GaveUp:
        made = set(agent.list_catalog("snapshots", "snapshot")) - agent.snapshots.keys()
        box.state = agent.list_boxes()[box.id][0] if box.state == "archived" else box.state
    assert len(made) <= 1 and not agent.snapshots.keys() & made, f"one call made {made}"
    agent.snapshots.update(dict.fromkeys(made, box.files))


def roll_back(agent, box, files, **target):
    view, before, mark = {**box.view, **files}, box.files, agent.killer.mark()
    view = {path: data for path, data in view.items() if path in files or path not in before}
    with agent.either_way(box, view):
        result = agent.call(box, "sandbox_rollback", may_give_up=True, **target)
        box.end_processes()
        box.files = files
        box.state = "started" if box.state in ("started", "paused") else "stopped"
        agent.note_step(box, result["step"], mark)
        if agent.random.random() < 0.3:
            agent.call(box, "sandbox_rollback", step=result["undo_step"])
            box.files = before


@move(5)
def undo(agent, box):
    if agent.snapshots and agent.random.random() < 0.25:
        name = agent.random.choice(sorted(agent.snapshots))
        return roll_back(agent, box, agent.snapshots[name], snapshot=name)
    if not box.steps:
        return
    number = agent.random.choice(sorted(box.steps)[-6:])
    step = box.steps[number]
    try:
        roll_back(agent, box, step.files, step=number)
    except Refusal as refusal:
        # The daemon's death around the end of a step may cost that its checkpoint.
        may_be_gone = not step.is_kept and is_excused(agent, step.mark, ENDS_DAEMON)
        if not (may_be_gone and f"no checkpoint of step {number}:" in str(refusal)):
            raise
        del box.steps[number]
        agent.caller.counts["steps without a checkpoint"] += 1
        box.state = "stopped" if box.state == "archived" else box.state


@move(7)
def control(agent, box):
    actions = ["stop", "stop", "start", "archive"]
    actions += ["pause", "pause"] if box.state in ("started", "paused") else []
    with agent.either_way(box):
        agent.control(box, agent.random.choice(actions), may_give_up=True)


@move(2)
def update(agent, box):
    box.labels = {"agent": agent.name, "mark": agent.unique()}
    agent.call(box, "sandbox_update", labels=box.labels, memory_mb=agent.random.choice([256, 512]))


@move(2)
def delete(agent, box):
    agent.delete(box)
    if agent.random.random() < 0.3:
        agent.check_trace(box)


@move(0.5)
def delete_volume(agent, _):
    if agent.volumes:
        agent.delete_volume(agent.volumes[agent.random.choice(sorted(agent.volumes))])


# Checks


@move(4)
def check_files(agent, box):
    agent.check_files(box)


@move(3)
def check_holdings(agent, _):
    agent.check_holdings()


@move(1)
def check_trace(agent, box):
    agent.check_trace(box)
