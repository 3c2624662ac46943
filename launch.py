"""`python launch.py …` is the `anchoring` command, for a clone that is not installed."""

from anchoring.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
