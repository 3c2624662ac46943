"""What the intervals' refits add to the demo: `python -m benchmarks.intervals FOLDER [overrides]`."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def demo(folder: Path, overrides: list[str]) -> tuple[float, float]:
    """The CPU seconds and the peak memory, in GB, of the whole command on one thread."""
    command = [sys.executable, "-m", "anchoring", "experiment=demo", f"output_dir={folder}", *overrides]
    process = subprocess.Popen(command, env=os.environ | {"OMP_NUM_THREADS": "1"})
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("The demo failed.")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6


def main() -> None:
    folder, overrides = Path(sys.argv[1]), sys.argv[2:]
    if folder.exists():
        raise SystemExit(f"{folder} may hold cached work: name a new folder.")
    with ThreadPoolExecutor() as pool:  # side by side, so that a busy machine slows both alike
        refitted = pool.submit(demo, folder / "refitted", overrides)
        fixed = pool.submit(demo, folder / "fixed", [*overrides, "probe.refits=0"])
    (seconds, memory), (base_seconds, base_memory) = refitted.result(), fixed.result()
    print(f"Time: {seconds:.0f} s against {base_seconds:.0f} s ({seconds / base_seconds - 1:+.0%})")
    print(f"Memory: {memory:.2f} GB against {base_memory:.2f} GB ({memory / base_memory - 1:+.0%})")


if __name__ == "__main__":
    main()
