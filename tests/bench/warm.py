"""
The warm pool: a template's first query with and without it, and its scheduler in simulated time.

The template is examples/templates/databases.json without ClickHouse. Building it installs Postgres
and Redis in a sandbox, from this host's apt mirror.
"""

import json
import statistics
import subprocess
import time
from contextlib import closing
from itertools import product
from pathlib import Path

from figures import judge
from subjects import BUILD, Client, Json, Paddock

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/templates/databases.json"
TEMPLATE = "shop"
# Debian's /usr/bin/psql is a Perl script, whose start would be most of the warm time.
QUERY = """
    /opt/postgres/psql -Atc 'SELECT name FROM customers WHERE id = 7'
    redis-cli HGET customer:7 name
"""
ANSWER = "Customer 7\n" * 2
TURNS = 21
PAUSE_SECONDS = 1.0

# These were chosen after the scheduler's constants. Tune it on others, such as the unit tests'.
SEEDS = [90001, 90002, 90003]
RATES_PER_HOUR = [25, 100, 400]
BUILD_SECONDS = [3, 12, 45]
JUDGED = (100, 12)
DAYS = 14


def define_template() -> Json:
    definition: Json = json.loads(EXAMPLE.read_text())
    for key in ("setup", "seed"):
        definition[key] = [step for step in definition[key] if "clickhouse" not in step]
    del definition["services"]["clickhouse"]
    definition["health"] = definition["health"].partition(" && clickhouse")[0]
    return {**definition, "name": TEMPLATE, "pool": {"min": 1, "max": 1}}


def build_template(client: Client) -> float:
    path = client.home / f"{TEMPLATE}.json"
    path.write_text(json.dumps(define_template()))
    argv = [str(BUILD / "paddock"), "template", "add", str(path)]
    start = time.perf_counter()
    done = subprocess.run(argv, env=client.env, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(f"the template can't be built: {done.stderr[-2000:]}")
    return time.perf_counter() - start


def time_first_query(client: Client, is_warm: bool) -> tuple[float, float, float]:
    """Milliseconds until the sandbox is there, until the answers, and for a second query."""
    while is_warm and not client.call("catalog")["templates"][0]["pool"]["ready"]:
        time.sleep(0.1)
    time.sleep(PAUSE_SECONDS)
    start = time.perf_counter()
    created = client.call("sandbox_create", template=TEMPLATE)
    there = time.perf_counter()
    answer = client.run(created["sandbox"], ["sh", "-c", QUERY])
    answered = time.perf_counter()
    if (created["warm"], answer) != (is_warm, ANSWER):
        raise SystemExit(f"a sandbox with warm={created['warm']} answered {answer!r}")

    time.sleep(PAUSE_SECONDS)
    again = time.perf_counter()
    client.run(created["sandbox"], ["sh", "-c", QUERY])
    second = time.perf_counter() - again
    client.call("sandbox_delete", sandbox=created["sandbox"])
    return (there - start) * 1000, (answered - start) * 1000, second * 1000


def time_turns(title: str, client: Client, is_warm: bool, turns: int) -> float:
    times = [time_first_query(client, is_warm) for _ in range(turns)]
    there, answered, second = map(statistics.median, zip(*times))
    print(f"  {title:<28} median {answered:6.2f} ms", end="   ")
    print(f"(sandbox_create {there:.2f} ms; the same query later {second:.2f} ms)")
    return float(answered)


def bench_warm(home: Path, turns: int = TURNS) -> None:
    print("\nFrom sandbox_create to the first answers of Postgres and Redis")
    config = {"spares": 0}
    with closing(Paddock(home, config)) as paddock:
        print(f"  {'building the template':<28} once   {build_template(paddock):6.2f} s")
        warm = time_turns("warm", paddock, True, turns)

    # The same built template, in a daemon whose pool has no room.
    (home / "config.json").write_text(json.dumps({**config, "warm_memory_mb": 0}))
    client = Client(home)
    try:
        cold = time_turns("cold", client, False, turns)
    finally:
        client.close()
        subprocess.run([BUILD / "paddock", "shutdown"], env=client.env, check=True)
    judge("Sooner than cold", cold / warm, 50, "x", at_least=True)


def simulate(pattern: str, per_hour: int, build_seconds: int, seed: int) -> Json:
    argv = (BUILD / "warm-simulation", pattern, per_hour, build_seconds, DAYS, seed)
    outcome: Json = json.loads(subprocess.check_output([str(word) for word in argv]))
    return outcome


def worst_of_seeds(pattern: str, per_hour: int, build_seconds: int) -> tuple[float, list[float]]:
    """The percentage that is warm and, if that is enough, idle time over the two fixed pools'."""
    runs = [simulate(pattern, per_hour, build_seconds, seed) for seed in SEEDS]
    idle = [
        max(run["idle_hours"] / run[pool]["idle_hours"] for run in runs)
        for pool in ("as_good", "good_enough")
        if all(pool in run for run in runs)
    ]
    return min(run["warm"] for run in runs) * 100, idle


def bench_forecast() -> None:
    for pattern in ("steady", "bursty", "daily", "wave"):
        print(f"\nThe scheduler on {pattern} demand: {DAYS} days, the worst of {len(SEEDS)} seeds")
        print("  An hour  Start   Warm  Idle, of a fixed pool as good and of one for 95%")
        warm, idle = {}, {}
        for case in product(RATES_PER_HOUR, BUILD_SECONDS):
            warm[case], idle[case] = worst_of_seeds(pattern, *case)
            ratios = "".join(f"  {ratio:.2f}x" for ratio in idle[case])
            print(f"  {case[0]:7} {case[1]:4} s {warm[case]:5.1f}%{ratios}")
        if pattern == "wave":
            continue
        where = f"at {JUDGED[0]} an hour and {JUDGED[1]} s"
        judge(f"Warm, {where}", warm[JUDGED], 95, "%", at_least=True)
        judge("Warm, at worst", min(warm.values()), 95, "%", at_least=True)
        if pattern == "daily" and idle[JUDGED]:
            judge(f"Idle, {where}", idle[JUDGED][0], 0.6, "x")
            judge("Idle, at worst", max(row[0] for row in idle.values() if row), 0.6, "x")
