"""Real jobs that keep growing, and healthy ones that look as if they did."""

import pytest

from support.jobs import Job

pytestmark = pytest.mark.job


def script(fetch="pass", step="pass", before="", workers=2):
    return f"""
import ctypes, functools, mmap
{before}

class Data(Dataset):
    def __len__(self):
        return 10**7
    def __getitem__(self, index):
        {fetch}
        return torch.full((4,), float(index))

def main():
    kept = []
    for step, batch in enumerate(until_stopped(DataLoader(Data(), batch_size=4, num_workers={workers}))):
        {step}
        if step == 400:
            print("long enough", flush=True)

main()
"""


MALLOC = "libc = ctypes.CDLL(None); libc.malloc.restype = ctypes.c_void_p"
CACHED = "@functools.lru_cache(maxsize={})\ndef decode(index):\n    return np.ones({})"
WEIGHTS = "weights = torch.ones(1, requires_grad=True)"
GROWING = {
    "a cached function": ("worker-leak", "decode", script("decode(index)", before=CACHED.format(None, 20_000))),
    "native code": ("worker-leak", None, script("ctypes.memset(libc.malloc(160_000), 1, 160_000)", before=MALLOC)),
    "autograd graphs": (
        "main-leak",
        "kept (in main)",
        script(
            step="kept.append((weights * torch.ones(100_000)).sum())",
            before=WEIGHTS,
        ),
    ),
    "a running sum": (
        "main-leak",
        "total (in main)",
        script(step="total = (total if step else 0) + (weights * torch.ones(100_000)).sum()", before=WEIGHTS),
    ),
    "no workers": (
        "main-leak",
        "SEEN",
        script("SEEN[index] = bytearray(b'x') * 100_000", before="SEEN = {}", workers=0),
    ),
    "holes in the heap": (
        "allocator-retention",
        "kept (in main)",
        # Each block is too large for the holes before it, and a small one keeps its hole from merging.
        script(
            step="size = 300_000 + 64 * step; block = libc.malloc(size); ctypes.memset(block, 1, size); "
            "kept.append(np.ones(size // 8)); kept[-1].resize(1, refcheck=False); libc.free(ctypes.c_void_p(block))",
            before=MALLOC + "; libc.mallopt(-3, 2**25)",
        ),
    ),
    "direct mappings": (
        "unexplained-growth",
        None,
        script(
            "ctypes.memset(libc.mmap(None, 160_000, 3, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0), 1, 160_000)",
            before="libc = ctypes.CDLL(None); libc.mmap.restype = ctypes.c_void_p",
        ),
    ),
    "kept batches": ("fd-leak", "kept (in main)", script(step="kept.append(batch)")),
    "unclosed files": ("fd-leak", "OPEN", script("index % 2 or OPEN.append(open(__file__))", before="OPEN = []")),
}


@pytest.mark.parametrize("mechanism", GROWING)
def test_growth_is_named_by_its_mechanism(tmp_path, mechanism):
    cause, culprit, source = GROWING[mechanism]
    with Job(tmp_path, source) as job:
        finding = job.finding(cause, lambda finding: finding.culprit == culprit)
        job.wait_for(lambda: f"({cause})" in job.stderr, "the warning")
        assert job.report()["findings"][0]["cause"] == cause
        assert job.stderr.count(f"({cause})") == 1
    assert finding.severity != "note"
    assert "limit" in finding.outlook


def test_near_limit_ranks_below_its_cause_and_has_a_forecast(tmp_path):
    with Job(tmp_path, script(step="kept.append(np.ones(40_000))"), options=["--memory-limit", "520MiB"]) as job:
        job.finding("main-leak")
        memory = job.report()["memory"]
        assert memory["limit_bytes"] == 520 * 2**20
        soonest, latest = memory["seconds_to_limit_range"]
        assert soonest <= memory["seconds_to_limit"] <= latest
        job.finding("near-limit")
        causes = [finding["cause"] for finding in job.report()["findings"]]
    assert causes.index("main-leak") < causes.index("near-limit")


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_leak_levels_off_where_its_first_epoch_will_end_and_names_its_loader(tmp_path, shuffle):
    source = script("ctypes.memset(libc.malloc(80_000), 1, 80_000)", before=f"{MALLOC}\nlist(DataLoader(range(2)))")
    source = source.replace("10**7", "40_000").replace("batch_size=4", f"batch_size=4, shuffle={shuffle}")
    with Job(tmp_path, source, options=["--memory-limit", "8GiB"]) as job:
        finding = job.finding("worker-leak")
        memory = job.report()["memory"]
    assert memory["seconds_to_limit"] is None
    assert memory["plateau_bytes"] == pytest.approx(40_000 * 80_000, rel=0.3)
    assert "This is loader 1, made at train.py:" in finding.summary and "--loader 1`" in finding.outlook


def test_a_healthy_job_with_every_look_alike_is_quiet(tmp_path):
    """A warm-up, a bounded cache that is still filling, a sawtooth, a big shared array and a pause."""
    source = script(
        fetch="decode(index)",
        step="kept.append(np.ones(100_000)); step % 40 or kept.clear(); step == 150 and time.sleep(6)",
        before=CACHED.format(1200, 12_000) + "\nTABLE = torch.ones(2**26).share_memory_()",
    )
    with Job(tmp_path, source) as job:
        job.wait_for(lambda: "long enough" in job.stdout)
        assert job.finish() == 0
    # On a busy machine the loop may really wait for data.
    warnings = {each["cause"] for each in job.report()["findings"] if each["severity"] != "note"}
    assert warnings <= {"input-bound"}
