"""How `interface.json` was made. Run it only with release 36ff9fc on the import path."""

import inspect
import json
from dataclasses import asdict
from pathlib import Path

import anchoring
from anchoring.config import Config, flatten


def parameters(function):
    return [
        {"name": one.name, "kind": one.kind.name}
        | ({} if one.default is one.empty else {"default": repr(one.default)})
        for one in inspect.signature(function).parameters.values()
    ]


if __name__ == "__main__":
    from anchoring.report.results import Results

    groups = sorted(Path(anchoring.__file__).parents[1].glob("conf/*/*.yaml"))
    public = {
        "grade": anchoring.grade,
        "load_results": anchoring.load_results,
        "Question": anchoring.Question,
        "Detector.load": anchoring.Detector.load,
        "Detector.ask": anchoring.Detector.ask,
    } | {f"Results.{name}": getattr(Results, name) for name in ("figure", "examples", "per_example")}
    interface = {
        "exports": anchoring.__all__,
        "signatures": {name: parameters(function) for name, function in public.items()},
        "groups": [f"{path.parent.name}={path.stem}" for path in groups],
        "keys": flatten(asdict(Config())),
    }
    Path(__file__).with_name("interface.json").write_text(json.dumps(interface, indent=1) + "\n")
